"""Helpers shared by the tests."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
import torch

from f2f.storage.pyramid import PyramidShape
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
DETECTOR = FIXTURES / "store-v1" / "detector.safetensors"
RUN = FIXTURES / "run-v3"
SHARED = ROOT.parent / "shared"
SIZE = (128, 256)
FPN = PyramidShape.fpn(32)
LEVELS = FPN.levels
F2F = [sys.executable, "-m", "f2f"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real clips and detector in ../shared")


def needs(*programs):
    """Skips without the programs, except in CI, which installs them: there the test must run."""
    missing = [name for name in programs if not shutil.which(name)]
    if "unshare" in programs and not missing and subprocess.run(["unshare", "-rnm", "true"]).returncode:
        missing = ["permission to make namespaces"]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {', '.join(missing)}")


def offline(*command):
    """The command, inside a network namespace of its own that has nothing but loopback."""
    return ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *map(str, command)]


def cli(*args, prefix=(), **options):
    return subprocess.run([*prefix, *F2F, *map(str, args)], capture_output=True, text=True, timeout=1200, **options)


def cli_json(*args, **options):
    done = cli(*args, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def start_cli(*args, prefix=(), **options):
    command = [*prefix, *F2F, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    return psutil.Popen(command, text=True, start_new_session=True, preexec_fn=heeding, **pipes, **options)


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def ray_workers(process):
    """The driver's workers that are in the middle of a job."""
    found = []
    for child in process.children(recursive=True):
        try:
            if child.cmdline()[:1] == ["ray::_Worker.call"]:
                found.append(child)
        except psutil.Error:
            continue
    return found


def assert_gone(processes, killed=False):
    """After `kill -9`, Ray's two idle agents try for a minute to report it before they exit too."""

    def alive(process):
        try:
            excused = killed and "Agent" in "".join(process.cmdline())
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE and not excused
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(alive, processes)), seconds=10)


def tree(folder):
    """Every file's content, by relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip_bit(path, at=0.5):
    data = bytearray(path.read_bytes())
    data[int(at * (len(data) - 1))] ^= 1
    path.write_bytes(data)


def write_frames(path, frames, *, codec="libx264", rate=30, pts=None, configure=None, options=None):
    with path.open("wb") as file, av.open(file, "w") as container:
        stream = container.add_stream(codec, rate, options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.gop_size = 12
        if configure:
            configure(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = pts[index] if pts else index, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def numbered(number):
    """A frame that shows its number as eight bars, lowest bit first."""
    bars = np.array([255 * (number >> bit & 1) for bit in range(8)], np.uint8)
    return np.broadcast_to(bars.repeat(16)[None, :, None], (64, 128, 3)).copy()


def number_in(frame):
    return sum(int(bar.mean() > 127) << bit for bit, bar in enumerate(np.array_split(frame, 8, axis=1)))


def stock_detect(model, frame):
    """torchvision's own forward pass, at the frame's own size."""
    model.transform.min_size, model.transform.max_size = (min(frame.shape[:2]),), max(frame.shape[:2])
    with torch.no_grad():
        return model([torch.from_numpy(frame).permute(2, 0, 1) / 255])[0]


def drive(seed, frames, rate=17):
    """Pictures of a drawn street."""
    street = make_street(np.random.default_rng(seed), 2)
    return [render(street, frame / rate, SIZE)[0] for frame in range(frames)]


def write_cut(path, lengths):
    """A video of several shots, each of another street and of so many frames."""
    return write_frames(path, [frame for seed, length in enumerate(lengths) for frame in drive(seed, length)], rate=17)


def examples(page, language="python"):
    """The code blocks of a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def install(monkeypatch, folder, group, entry_point):
    """As pip would install a package in `folder`, for this process and its children."""
    (described := folder / "plugin-1.dist-info").mkdir()
    (described / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (described / "entry_points.txt").write_text(f"[{group}]\n{entry_point}\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT / 'tests'}", prepend=":")
