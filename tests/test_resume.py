"""Training that is really killed ends with the weights of an unbroken run, bit for bit."""

import json
import os
import signal

import pytest
from support import assert_gone, cli_json, ray_workers, start_cli, wait_for

pytestmark = pytest.mark.slow

OPTIONS = ("--steps", 120, "--seed", 3)


def weights(run):
    return [(run / f"p{level}.safetensors").read_bytes() for level in (2, 3, 4, 5)]


def wait_for_a_save(run, process):
    def saved_at():
        return [path.stat().st_mtime_ns for path in run.glob("p2/checkpoint.safetensors")]

    before = saved_at()
    wait_for(lambda: saved_at() != before, process)


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    cli_json("train", store, "--run", run, *OPTIONS)
    return weights(run)


def test_after_signals_to_the_driver(store, tmp_path, unbroken):
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        process = start_cli("train", store, "--run", tmp_path, *OPTIONS)
        wait_for_a_save(tmp_path, process)
        children = process.children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode
        assert_gone(children, killed=number == signal.SIGKILL)
    report = cli_json("train", store, "--run", tmp_path, *OPTIONS)
    assert 0 < report["levels"]["p2"]["resumed_from_step"] < 120
    assert weights(tmp_path) == unbroken
    steps = [json.loads(line)["step"] for line in (tmp_path / "p2/log.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps))


def test_a_dead_trainer_restarts_while_the_others_go_on(store, tmp_path, unbroken):
    process = start_cli("train", store, "--run", tmp_path, *OPTIONS, "--json")
    wait_for_a_save(tmp_path, process)
    victim, *others = ray_workers(process)
    victim.kill()
    report = json.loads(process.communicate(timeout=300)[0])
    finishers = {int(level["worker"]["pid"]) for level in report["levels"].values()}
    assert others
    assert victim.pid not in finishers
    assert {other.pid for other in others} <= finishers
    assert weights(tmp_path) == unbroken
