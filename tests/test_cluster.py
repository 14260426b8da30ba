"""A real two-node Ray cluster, in network namespaces that are joined to each other and to nothing else."""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import RUN, cli, needs, start_cli, tree, wait_for

import f2f

pytestmark = [
    pytest.mark.slow,
    needs("ip", "unshare"),
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to join network namespaces"),
]

HEAD, SECOND = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"


class Cluster:
    def __init__(self, folder):
        self.folder, self.names = folder, {node: f"f2f{secrets.token_hex(3)}" for node in (HEAD, SECOND)}
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # in HOME, it stops the cloud lookup
        self.env = os.environ | {
            "HOME": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # the namespace's own loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_timeout_ms": "2000",
            "RAY_TMPDIR": f"/tmp/{self.names[HEAD]}",
        }
        self.client = {"prefix": ["ip", "netns", "exec", self.names[HEAD]], "env": self.env}

    def start(self):
        head, second = self.names.values()
        commands = [
            f"netns add {head}",
            f"netns add {second}",
            f"link add wire netns {head} type veth peer wire netns {second}",
        ]
        for node, name in self.names.items():
            commands += [
                f"-n {name} {rest}" for rest in (f"addr add {node}/24 dev wire", "link set wire up", "link set lo up")
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        self.join(HEAD)
        self.join(SECOND)

    def join(self, node):
        """The second node has a private folder that the head cannot see into, and the other way round."""
        role = ["--head", "--include-dashboard=false"] if node == HEAD else [f"--address={ADDRESS}"]
        ray = [
            Path(sys.executable).with_name("ray"),
            "start",
            *role,
            f"--node-ip-address={node}",
            "--num-cpus=1",
            "--object-store-memory=100000000",
        ]
        (self.folder / "private").mkdir(exist_ok=True)
        mount = f"mount -t tmpfs none {self.folder}/private" if node == SECOND else "true"
        script = f'hostname node{node[-1]} && {mount} && exec "$@"'
        command = ["ip", "netns", "exec", self.names[node], "unshare", "-um", "sh", "-c", script, "-", *ray]
        subprocess.run(command, env=self.env, check=True, stdout=subprocess.DEVNULL, timeout=120)

    def processes(self, node):
        listed = subprocess.run(["ip", "netns", "pids", self.names[node]], capture_output=True, text=True)
        return list(map(int, listed.stdout.split()))

    def kill(self, node):
        for pid in self.processes(node):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def busy(self, node):
        for pid in self.processes(node):
            with suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_text().startswith("ray::_Worker.call"):
                    return True
        return False


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        for node, name in cluster.names.items():
            cluster.kill(node)
            subprocess.run(["ip", "netns", "delete", name])
        subprocess.run(["rm", "-rf", cluster.env["RAY_TMPDIR"]])


@pytest.fixture
def cluster(running):
    if not running.processes(SECOND):
        running.join(SECOND)
    return running


def test_what_the_cluster_cannot_do_is_refused_before_work_starts(cluster, store, videos, tmp_path):
    private, on_cluster = cluster.folder / "private", ("--ray-address", ADDRESS)
    for args, message in [
        (
            ("extract", videos, "--like", store, "--store", private / "s", *on_cluster),
            f"node {SECOND} cannot see {private}/s",
        ),
        (("train", store, "--run", private / "run", *on_cluster), f"node {SECOND} cannot see {private}/run"),
        (
            ("extract", videos, "--like", store, "--store", tmp_path / "s", "--workers", 64, *on_cluster),
            "64 workers, but Ray has 2 free CPUs",
        ),
        (("train", store, "--run", tmp_path / "run", "--ray-address", f"{HEAD}:1"), "Cannot join a Ray cluster"),
    ]:
        done = cli(*args, **cluster.client)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


def test_scores_on_the_cluster_equal_those_of_one_process(cluster, videos):
    clips = [videos / "short.mp4", videos / "day 1"]
    done = cli("evaluate", RUN, *clips, "--horizons", "short", "--ray-address", ADDRESS, "--json", **cluster.client)
    assert done.stdout, done.stderr
    here = f2f.evaluate(RUN, clips, horizons="short", workers=1).results["short"]
    for method, scores in json.loads(done.stdout)["results"]["short"].items():
        assert scores["ap"] == pytest.approx(here[method]["ap"], abs=0.5)


def test_extraction_outlives_a_node(cluster, store, videos, tmp_path):
    args = ("extract", videos, "--like", store, "--store", tmp_path, "--ray-address", ADDRESS, "--json")
    process = start_cli(*args, **cluster.client)
    wait_for(lambda: list(tmp_path.glob("clips/*/p2/c.*")) and cluster.busy(SECOND), process)
    cluster.kill(SECOND)
    output, errors = process.communicate(timeout=240)
    assert json.loads(output)["frames"] == 63, errors
    assert tree(tmp_path) == tree(store)


def test_training_outlives_a_node(cluster, store, tmp_path):
    process = start_cli(
        "train", store, "--run", tmp_path, "--steps", 40, "--ray-address", ADDRESS, "--json", **cluster.client
    )
    wait_for(lambda: (tmp_path / "p2/log.jsonl").exists() and cluster.busy(SECOND), process)
    cluster.kill(SECOND)
    output, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    assert {(level["step"], level["worker"]["host"]) for level in json.loads(output)["levels"].values()} == {
        (40, "node1")
    }
