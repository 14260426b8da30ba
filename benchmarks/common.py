"""What the benchmarks share: the plain alternatives, and how results are printed."""

import json
import platform
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
import psutil
import safetensors.torch
import torch
from torchvision.models.detection import MaskRCNN, maskrcnn_resnet50_fpn

from f2f.core import hardware
from f2f.core.instances import Instances
from f2f.evaluation.metrics import cityscapes
from f2f.labels.base import Labels
from f2f.labels.cityscapes import CLASSES

ROOT = Path(__file__).parents[1]
FIXTURE_RUN = ROOT / "tests/fixtures/run-v3"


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


def cityscapes_ap(frames: Iterable[tuple[Labels, Instances]]) -> dict[str, float]:
    """AP50 and AP alone, without the other metrics that `evaluate` adds."""
    by_class = defaultdict(list)
    for labels, found in frames:
        for name in CLASSES.values():
            by_class[name].append(
                cityscapes.match([x for x in found if x.name == name], cityscapes.truth_of(labels, name))
            )
    curves = []
    for matches in by_class.values():
        scores, objects = np.concatenate([own.scores for own in matches]), sum(own.objects for own in matches)
        outcomes = np.hstack([own.outcomes for own in matches])[:, np.argsort(-scores)]
        if objects:
            curves.append(
                100 * cityscapes.area_by_trapezoids(outcomes == 1, outcomes >= 0, -np.sort(-scores)) / objects
            )
    return {"ap50": np.mean(curves, axis=0)[0], "ap": np.mean(curves)}


def f2f_command(*args: object) -> dict:
    return measured("-m", "f2f", *args, "--json")


def measured(*args: object) -> dict:
    """Run Python. Adds its wall-clock time and its processes' greatest total memory to the JSON that it prints."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, args)], stdout=subprocess.PIPE)
    while True:
        try:
            output, _ = process.communicate(timeout=0.25)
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
        print(f"{name:<60}{value:.2f}" if isinstance(value, float) else f"{name:<60}{value}")


def _memory(process: psutil.Process) -> int:
    try:
        usage = process.memory_info()
    except psutil.Error:
        return 0
    return usage.rss - usage.shared
