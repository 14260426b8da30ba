"""Extract, train, stream and predict at a COCO model's size, on whichever device there is.

The ResNet-50 has random weights, with 1,000 proposals and 20 detections in every frame, so the times are those of a
real one and the masks mean nothing. One worker is used, so Ray is not needed.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
import typer
from common import frames_of, report, stock_input

import f2f
from f2f.core import hardware
from f2f.pipeline.detectors.mask_rcnn.network import Architecture, build
from f2f.pipeline.detectors.mask_rcnn.weights import Weights
from f2f.trainer.logger import entries
from f2f.trainer.run import Run

WARM_UP = 8


def random_resnet() -> Weights:
    shape = Architecture(classes=("__background__", *map(str, range(90))), detections=20, input_size=(800, 1333))
    with hardware.seeded(0):
        tensors = build(shape).state_dict()
    for name, value in tensors.items():
        if name.endswith("bn3.weight"):  # or the features would double with each block
            value *= 0.2
    tensors["roi_heads.box_predictor.cls_score.weight"][1] *= 50  # so that scores differ by more than rounding
    tensors["roi_heads.box_predictor.cls_score.bias"][1] = 7
    return Weights(shape, tensors)


def milliseconds(work: Callable[[int, np.ndarray], object], frames: Iterable[np.ndarray]) -> float:
    """The median for a frame. The work must end with its results on the host."""
    times = []
    for number, frame in enumerate(frames):
        started = time.perf_counter()
        work(number, frame)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[WARM_UP:])


@torch.no_grad()
def plain(weights: Weights, video: Path, frames: list[np.ndarray], folder: Path) -> dict[str, float]:
    model = weights.model().to(hardware.device())

    def resized(frame: np.ndarray) -> list[torch.Tensor]:
        images = stock_input(model, frame)
        model.transform.min_size, model.transform.max_size = (800,), 1333
        return images

    def segment(_: int, frame: np.ndarray) -> object:
        return (model(resized(frame))[0]["masks"] > 0.5).cpu()

    figures, started = {"torchvision's masks of a frame, ms": milliseconds(segment, frames)}, time.perf_counter()
    for (number, frame), _ in zip(frames_of(video, 1), frames):
        pyramid = model.backbone(model.transform(resized(frame))[0].tensors)
        torch.save({name: pyramid[name].cpu() for name in "0123"}, folder / f"{number}.pt")
    return figures | {"plain extraction loop, frames a second": len(frames) / (time.perf_counter() - started)}


def main(video: Path, steps: int = 200, timed_frames: int = 60) -> None:
    weights, frames = random_resnet(), [frame for (_, frame), _ in zip(frames_of(video, 1), range(timed_frames))]
    with tempfile.TemporaryDirectory() as name:
        detector, store, run, out = (Path(name, own) for own in ("detector.safetensors", "store", "run", "out"))
        weights.to_file().write(detector)
        figures = plain(weights, video, frames, Path(name))
        stored = f2f.extract(video, store, detector=detector, frame_step=1, workers=1)
        figures["calibration, s"] = stored.calibration_seconds
        figures["extract, frames a second"] = stored.frames / (stored.seconds - stored.calibration_seconds)
        figures["train, s"] = f2f.train(store, run, steps=steps, workers=1).seconds
        for level in (trained := Run.open(run)).shape.levels:
            rate = statistics.median(line["samples_per_second"] for line in entries(trained, level))
            figures[f"train P{level}, steps a second"] = rate / trained.record.settings.level(level).batch
        stream = f2f.Forecaster.load(run).stream(step_seconds=1)
        figures["streamed frame to masks three steps ahead, ms"] = milliseconds(
            lambda number, frame: stream.push(frame, number), frames
        )
        started = time.perf_counter()
        figures["predict, frames a second"] = f2f.predict(run, video, out).frames / (time.perf_counter() - started)
    report(**figures)


if __name__ == "__main__":
    typer.run(main)
