"""Stores on a real S3 server. Server and clients run in a network namespace that has only loopback."""

import os
import subprocess
import sys

import psutil
import pytest
from support import ROOT, RUN, cli, cli_json, needs, offline, start_cli, tree, wait_for

pytestmark = [pytest.mark.slow, needs("minio", "unshare", "nsenter", "ip")]

KEYS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "loopback-only",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
}
URL = "s3://features/my stores/a.zarr"


@pytest.fixture
def s3(tmp_path):
    """Keyword arguments that make a command a client of the server."""
    (tmp_path / "data/features").mkdir(parents=True)
    settings = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": "loopback-only",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "HOME": str(tmp_path),
    }
    log = tmp_path / "minio.log"
    with log.open("w") as output:
        command = offline("minio", "server", tmp_path / "data", "--address", "127.0.0.1:9000")
        server = subprocess.Popen(command, env=os.environ | settings, stdout=output, stderr=output)
    try:
        wait_for(lambda: "API: http" in log.read_text(), server)
        yield {
            "prefix": ["nsenter", "-t", str(server.pid), "-U", "-n", "--preserve-credentials"],
            "env": os.environ | KEYS,
        }
    finally:
        server.kill()
        server.wait()


def change(s3, statement):
    script = f"from f2f.core.files import open_files; files = open_files({URL!r}); {statement}"
    subprocess.run([*s3["prefix"], sys.executable, "-c", script], env=s3["env"], check=True)


def test_a_store_on_s3_survives_a_dead_writer_and_damage_and_equals_a_local_one(s3, store, videos, tmp_path):
    extract = ("extract", videos, "--store", URL, "--like", store)
    process = start_cli(*extract, "--workers", 2, **s3)
    wait_for(lambda: list(tmp_path.glob("data/features/*/*/basis")), process)
    process.kill()
    assert cli_json(*extract, "--workers", 2, **s3)["frames"] > 0

    shards = "a, b = sorted(key for key in files.walk('clips') if '/p5/c.0' in key)[:2]"
    change(s3, f"{shards}; files.delete(a); files.write(b, files.read(b)[:-9])")
    assert cli("store", "verify", URL, **s3).stdout.count(", p5: ") == 2
    assert "p5, of s3://" in cli("store", "export", URL, tmp_path / "s.h5", **s3).stderr
    assert len(cli_json(*extract, "--workers", 1, **s3)["extracted"]) == 2

    cli_json("store", "export", URL, tmp_path / "s.h5", **s3)
    cli_json("store", "import", tmp_path / "s.h5", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(store)
    assert cli_json("train", URL, "--run", tmp_path / "run", "--steps", 3, **s3)["levels"]["p2"]["step"] == 3


def test_a_live_writer_keeps_others_out_and_wrong_keys_are_explained(s3, videos, tmp_path):
    script = (
        "import time; from f2f.core.files import open_files\n"
        f"with open_files({URL!r}).lock(): print(flush=True); time.sleep(120)"
    )
    holder = subprocess.Popen([*s3["prefix"], sys.executable, "-c", script], env=s3["env"], stdout=subprocess.PIPE)
    holder.stdout.readline()
    done = cli("extract", videos, "--store", URL, "--like", RUN / "store", **s3)
    holder.kill()
    assert "Another f2f process" in done.stderr
    s3["env"]["AWS_SECRET_ACCESS_KEY"] = "wrong"
    done = cli("store", "info", URL, **s3)
    assert (done.returncode, "AWS_SECRET_ACCESS_KEY" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


LEASE_SCRIPT = f"""
import pickle, sys
from f2f.core import s3
from f2f.core.errors import F2FError
s3._HEARTBEAT_SECONDS = 0.4
files = s3.Bucket({URL!r})
try:
    with files.lock():
        print("locked", flush=True)
        for line in sys.stdin:
            who, value = line.split()
            try:
                (files if who == "driver" else pickle.loads(pickle.dumps(files))).write("key", value.encode())
                print("wrote", flush=True)
            except F2FError as error:
                print(error, flush=True)
except F2FError as error:
    print(error, flush=True)
"""


class Writer:
    """A process that takes the lease, and writes when it is told to. `state` is the first thing that it said."""

    def __init__(self, s3, **variables):
        command, pipes = [*s3["prefix"], sys.executable, "-c", LEASE_SCRIPT], {"stdin": -1, "stdout": -1}
        self.process = psutil.Popen(command, env=s3["env"] | variables, text=True, **pipes)
        self.state = self.process.stdout.readline().strip()

    def write(self, who, value):
        print(who, value, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


def test_a_writer_that_slept_through_its_lease_writes_no_more_and_nor_do_its_workers(s3):
    first = Writer(s3)
    assert [first.write(who, "first") for who in ("driver", "worker")] == ["wrote"] * 2
    first.process.suspend()
    second = Writer(s3)
    assert (second.state, second.write("driver", "second")) == ("locked", "wrote")
    first.process.resume()
    assert all("took over" in first.write(who, "late") for who in ("driver", "worker"))
    first.process.communicate()
    assert "Another f2f process" in Writer(s3).state
    assert second.write("worker", "second") == "wrote"
    second.process.communicate()
    change(s3, "assert files.read('key') == b'second'")


def test_a_renewal_that_is_stored_but_answered_with_an_error_keeps_the_lease(s3):
    command = [*s3["prefix"], sys.executable, ROOT / "tests/faulty_proxy.py", "9001", "9000"]
    proxy = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        assert proxy.stdout.readline() == "ready\n"
        first = Writer(s3, AWS_ENDPOINT_URL="http://127.0.0.1:9001")
        assert first.state == "locked"
        assert proxy.stdout.readline() == "failed\n"
        assert "Another f2f process" in Writer(s3).state
        assert first.write("driver", "first") == "wrote"
        first.process.communicate()
    finally:
        proxy.kill()
