"""`baseline train`: H2F, S2S and X2X, each as one or two jobs of the shared loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from f2f.baselines.footage import Footage, Place
from f2f.baselines.painters import LabelPainter, Painter, label_map
from f2f.finetuning.detector import fit_detector, recipe_for
from f2f.finetuning.loop import Job, fit
from f2f.labels.base import Labels
from f2f.labels.formats import open_labels, require_masks
from f2f.labels.windows import find_chains
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime import hardware
from f2f.pipeline.runtime.options import listed
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.sources.discovery import PathLike, Paths, SkippedError
from f2f.prediction.forecaster import HORIZONS, horizon_steps
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.run import Run

KINDS = ("h2f", "s2s", "x2x")
_BATCH, _CROP, _CANDIDATES = 4, 48, 2000


@dataclass
class BaselineReport:
    files: dict[str, int] = field(default_factory=dict)
    """By weights file, the step that its training resumed from."""
    skipped: dict[str, str] = field(default_factory=dict)


def baseline_file(run: Run, name: str) -> Path:
    return run.files.path / "baselines" / f"{name}.safetensors"


def train(
    kind: str,
    videos: Paths,
    run: PathLike,
    *,
    truth: PathLike | None = None,
    split: str = "train",
    fps: float | None = None,
    horizons: str | Sequence[str] = ("short", "mid"),
    steps: int = 4000,
    seed: int = 0,
) -> BaselineReport:
    """Train a baseline into a run, or carry on with it. The options are those of `f2f baseline train`."""
    if kind not in KINDS:
        raise F2FError(f"There is no baseline {kind!r} to train. Those that learn are {', '.join(KINDS)}.")
    trained, report, ahead = Run.open(run), BaselineReport(), {name: horizon_steps(name) for name in listed(horizons)}
    weights, labels = Weights.of_store(trained.header), open_labels(truth) if truth else None
    with Pool(1) as pool:
        chains = find_chains(pool, videos, split, trained.sampling, labels, (1, *ahead.values()), report.skipped, fps)
    require_masks(labels)
    footage = Footage(trained, weights, chains)

    def stage(name: str, work: Callable[[Job], int], share: float = 1) -> Path:
        job = Job(baseline_file(trained, name), weights.digest, footage.digest, steps, seed).part(share)
        report.files[str(job.path)] = job.steps if job.finished() else work(job)
        return job.path

    def painter(model: Painter, unroll: int, learning_rate: float) -> Callable[[Job], int]:
        return lambda job: _fit_painter(job, model, footage, unroll, learning_rate)

    with trained.files.lock():
        if kind == "h2f":
            for name, count in ahead.items():
                stage(
                    f"h2f-{name}",
                    _detector_job(_stacked(weights), footage, count, lambda past: np.concatenate(past, 2)),
                )
        elif kind == "s2s":
            with hardware.seeded(seed):
                model = LabelPainter(len(weights.architecture.classes))
            model.loaded(stage("s2s-single", painter(model, 1, 2e-3)))
            stage("s2s", painter(model, HORIZONS["mid"], 3e-4), share=0.25)
        else:
            with hardware.seeded(seed):
                rgb = Painter()
            rgb.loaded(stage("x2x", painter(rgb, 1, 5e-4)))
            stage("x2x-tuned", _detector_job(weights, footage, 1, lambda past: rgb.picture(past, 1)), share=0.25)
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report


def _stacked(weights: Weights) -> Weights:
    """The first layer repeated for four frames and divided by four, so that a still scene gives what it gave."""
    first = "backbone.body.conv1.weight"
    tensors = weights.tensors | {first: weights.tensors[first].float().repeat(1, INPUT_FRAMES, 1, 1) / INPUT_FRAMES}
    return Weights(weights.architecture.model_copy(update={"frames": INPUT_FRAMES}), tensors)


def _detector_job(
    start: Weights, footage: Footage, steps: int, shown: Callable[[list[np.ndarray]], np.ndarray]
) -> Callable[[Job], int]:
    """Train a detector to find the future's objects in a picture that is made from the four frames seen."""
    ends = footage.ends(steps, targets=True)

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Labels]:
        window = footage.drawn(ends, steps, random)
        return shown([footage.frame(place) for place in window[:INPUT_FRAMES]]), footage.labels(window[-1])

    return lambda job: fit_detector(job, start, recipe_for(start), draw)


def _fit_painter(job: Job, model: Painter, footage: Footage, steps: int, learning_rate: float) -> int:
    ends = footage.ends(steps, targets=False)

    def picture(place: Place) -> np.ndarray:
        return label_map(footage.detections(place)) if isinstance(model, LabelPainter) else footage.frame(place)

    def crop(random: np.random.Generator) -> torch.Tensor:
        """Around a pixel that changes, the likelier the more it does."""
        frames = [picture(place) for place in footage.drawn(ends, steps, random)]
        size = np.array(frames[0].shape[:2])
        y, x = points = random.integers(size[:, None], size=(2, _CANDIDATES))
        change = (
            np.abs(frames[-1][y, x].astype(float) - frames[INPUT_FRAMES - 1][y, x]).reshape(_CANDIDATES, -1).sum(1)
            + 1e-3
        )
        corner = (random.choice(points.T, p=change / change.sum()) - _CROP // 2).clip(0, (size - _CROP).clip(min=0))
        rows, columns = ((start + np.arange(_CROP)).clip(max=side - 1) for start, side in zip(corner, size))
        mirrored = columns[:: random.choice([-1, 1])]
        return torch.stack([model.planes(frame[rows][:, mirrored]) for frame in frames])

    def draw(random: np.random.Generator) -> torch.Tensor:
        return torch.stack([crop(random) for _ in range(_BATCH)], 1).to(hardware.device())

    return fit(job, model, draw, model.loss, learning_rate, lambda: model.to_bytes(job.notes))
