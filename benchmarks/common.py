"""What the benchmarks share: the plain alternatives, and how results are printed."""

import json
import platform
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import psutil
import safetensors.torch
import torch
from torchvision.models.detection import MaskRCNN, maskrcnn_resnet50_fpn

from f2f.pipeline.runtime import hardware


def stock_model(detector: Path, **options: float) -> MaskRCNN:
    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, **options)
    model.load_state_dict(safetensors.torch.load_file(detector))
    return model.eval().to(hardware.device())


def stock_input(model: MaskRCNN, frame: np.ndarray) -> list[torch.Tensor]:
    """The frame as torchvision takes it, with the model set to keep its size."""
    model.transform.min_size, model.transform.max_size = (min(frame.shape[:2]),), max(frame.shape[:2])
    return [torch.from_numpy(frame).to(hardware.device()).permute(2, 0, 1) / 255]


def frames_of(video: Path, step: int) -> Iterator[tuple[int, np.ndarray]]:
    with av.open(video) as container:
        for index, frame in enumerate(container.decode(video=0)):
            if index % step == 0:
                yield index, frame.to_ndarray(format="rgb24")


def f2f_command(*args: object) -> dict:
    """Run the command line. Adds its wall-clock time and its processes' greatest total memory to its JSON."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "f2f", *map(str, args), "--json"], stdout=subprocess.PIPE)
    while True:
        try:
            output, _ = process.communicate(timeout=1)
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, sum(map(_memory, [process, *process.children(recursive=True)])))
    if process.returncode:
        sys.exit(process.returncode)
    return json.loads(output) | {"wall_seconds": time.perf_counter() - started, "peak_mb": peak / 1e6}


def report(**figures: object) -> None:
    processor = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.backends.cpu.get_cpu_capability()
    print(f"{platform.machine()}, {hardware.cores()} cores, {processor}, {hardware.fast_dtype()}")
    for name, value in figures.items():
        print(f"{name:<44}{value:.2f}" if isinstance(value, float) else f"{name:<44}{value}")


def _memory(process: psutil.Process) -> int:
    try:
        usage = process.memory_info()
    except psutil.Error:
        return 0
    return usage.rss - usage.shared
