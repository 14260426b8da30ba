"""The embedded Ray: where it connects, what it leaves behind, and what happens when its processes die."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import DETECTOR, F2F, assert_gone, cli_json, needs, offline, ray_workers, start_cli, tree, wait_for

import f2f
from f2f.pipeline.sources import discovery
from f2f.pipeline.sources.video import Video


def addresses(trace):
    found = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', trace)
    parsed = {ipaddress.ip_address(four or six) for four, six in found}
    return {getattr(address, "ipv4_mapped", None) or address for address in parsed}


def traced(log, *command):
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    done = subprocess.run(
        offline("strace", "-fqq", "--seccomp-bpf", "-e", calls, "-o", log, *command), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return addresses(log.read_text())


@needs("unshare", "ip", "strace")
def test_a_run_talks_and_listens_on_loopback_only(store, videos, tmp_path):
    script = (
        "import sys, ray, f2f; videos, like, out = sys.argv[1:]\n"  # Ray imported first, and no __main__ guard
        "f2f.extract(videos, out + '/s', like=like, workers=2)\n"
        "from f2f.core.ray_start import ray_session\n"
        "with ray_session():\n"  # a Ray that the program has started is used, and left running
        "    f2f.train(out + '/s', out + '/run', steps=2, levels='p4,p5')\n"
        "    assert ray.get(ray.put(7)) == 7\n"
    )
    seen = traced(tmp_path / "trace", sys.executable, "-c", script, videos, store, tmp_path)
    assert seen
    assert all(address.is_loopback for address in seen), seen


@needs("unshare", "ip", "strace")
def test_the_trace_would_show_another_address(tmp_path):
    script = (
        "import os, socket; os.system('ip addr add 192.0.2.1/32 dev lo')\n"  # the namespace's own
        "socket.socket().connect_ex(('192.0.2.1', 9))"
    )
    assert ipaddress.ip_address("192.0.2.1") in traced(tmp_path / "trace", sys.executable, "-c", script)


@pytest.mark.slow
def test_one_worker_and_four_give_equal_stores(store, videos, tmp_path):
    report = cli_json("extract", videos, "--store", tmp_path / "s", "--detector", DETECTOR, "--workers", 4)
    assert report["frames"] == 63
    assert tree(tmp_path / "s") == tree(store)


def shards(store):
    return list(store.glob("clips/*/p2/c.*"))


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        pytest.param(signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, marks=pytest.mark.slow),
    ],
    ids=lambda n: n.name,
)
def test_a_stopped_extraction_leaves_nothing_running_and_ends_in_an_equal_store(store, videos, tmp_path, number):
    process = start_cli("extract", videos, "--store", tmp_path / "s", "--like", store, "--workers", 2)
    wait_for(lambda: len(shards(tmp_path / "s")) > 1, process)
    children = process.children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C reaches the whole group
    _, errors = process.communicate(timeout=60)
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert_gone(children, killed=number == signal.SIGKILL)
    assert f2f.extract(videos, tmp_path / "s", workers=1).frames > 0
    assert tree(tmp_path / "s") == tree(store)


@pytest.mark.slow
def test_a_killed_worker_is_replaced(store, videos, tmp_path):
    process = start_cli("extract", videos, "--store", tmp_path / "s", "--like", store, "--workers", 2, "--json")
    wait_for(lambda: shards(tmp_path / "s") and ray_workers(process), process)[0].kill()
    children = process.children(recursive=True)
    assert json.loads(process.communicate(timeout=120)[0])["frames"] == 63
    assert tree(tmp_path / "s") == tree(store)
    assert_gone(children)


@pytest.mark.slow
def test_a_clip_that_keeps_killing_workers_is_reported_and_skipped(store, videos, tmp_path, monkeypatch):
    class Lethal(Video):
        def _read(self, refs, timeline):
            os._exit(1)

    def with_a_lethal_clip(*args):
        sources, problems = find_sources(*args)
        return [Lethal(**vars(source)) if source.name == "short" else source for source in sources], problems

    find_sources = discovery.find_sources
    monkeypatch.setattr(discovery, "find_sources", with_a_lethal_clip)
    with pytest.raises(f2f.SkippedError, match=r"short\.mp4: Its worker died 3 times"):
        f2f.extract(videos, tmp_path / "s", like=store, workers=2)
    assert f2f.FeatureStore.open(tmp_path / "s").clips == ["day 1/café", "long"]


def test_too_many_workers_fail_at_once_with_what_there_is(store, videos, tmp_path):
    with pytest.raises(f2f.F2FError, match=r"Asked for 10000 workers, but Ray has \d+ free CPUs"):
        f2f.extract(videos, tmp_path / "s", like=store, workers=10_000)


@pytest.mark.slow
@needs("unshare", "ip")
def test_it_starts_with_a_containers_shared_memory_and_survives_a_really_full_disk(store, videos, tmp_path):
    disk, extract = tmp_path / "disk", '"$@" --store "$DISK/s"'
    disk.mkdir()
    script = f"""
        ip link set lo up; mount -t tmpfs -o size=64m none /dev/shm; mount -t tmpfs -o size=32m none "$DISK"
        (until ls "$DISK"/s/clips/*/p2/c.* 2>/dev/null; do sleep 0.01; done; cat /dev/zero >"$DISK/filler") &
        if {extract}; then exit 9; fi
        wait; rm "$DISK/filler"; {extract} && cp -r "$DISK/s" "$DISK/../copy"
    """
    command = ["unshare", "-rnm", "sh", "-c", script, "-", *F2F, "extract", videos, "--like", store, "--workers", "2"]
    done = subprocess.run(command, env=os.environ | {"DISK": str(disk)}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "No space left on device. Check" in done.stderr
    assert tree(tmp_path / "copy") == tree(store)


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "sharers"), [(4, [1, 1, 1, 1]), (2, [1, 3, 3, 3])])
def test_levels_get_a_gpu_each_or_share_them_by_cost(store, tmp_path, monkeypatch, gpus, sharers):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)  # Ray then hands out that many logical GPUs
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    report = f2f.train(store, tmp_path, steps=4)
    placed = [level.worker["gpu"] for level in report.levels.values()]
    assert set(placed) == set("0123"[:gpus])
    assert [placed.count(gpu) for gpu in placed] == sharers
    assert not list(Path("/tmp").glob(f"f2f-*/session_*_{os.getpid()}"))
