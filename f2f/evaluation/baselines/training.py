"""Training H2F, S2S and X2X, each as one or two jobs of the shared loop."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import numpy as np
import torch

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.resume import resume_log
from f2f.core.windows import INPUT_FRAMES
from f2f.evaluation.baselines.next_frame import NextFramePredictor, NextLabelPredictor, label_map
from f2f.evaluation.baselines.video_dataset import Place, VideoDataset
from f2f.finetuning.mask_rcnn import fit_detector, recipe_for
from f2f.inference.forecaster import HORIZONS
from f2f.labels.base import Labels
from f2f.labels.targets import FrameSequence
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn import MaskRCNNDetector
from f2f.pipeline.detectors.mask_rcnn.weights import Weights
from f2f.trainer.job import Job, fit
from f2f.trainer.run import Run

KINDS: Final = ("h2f", "s2s", "x2x")
_BATCH, _CROP, _CANDIDATES = 4, 48, 2000


def baseline_file(run: Run, name: str) -> Path:
    return run.files.path / "baselines" / f"{name}.safetensors"


def train_baseline(
    kind: str, run: Run, sequences: Sequence[FrameSequence], horizons: Mapping[str, int], steps: int, seed: int
) -> dict[str, int]:
    """By weights file, the step that its training resumed from."""
    detector, resumed = stored_detector(run.header), dict[str, int]()

    def stage(name: str, work: Callable[[Job], int], share: float = 1) -> Path:
        job = Job(baseline_file(run, name), detector.digest, dataset.digest, steps, seed).part(share)
        resumed[str(job.path)] = job.steps if job.finished() else work(job)
        return job.path

    def predictor(model: NextFramePredictor, unroll: int, learning_rate: float) -> Callable[[Job], int]:
        return lambda job: _fit_predictor(job, model, dataset, unroll, learning_rate)

    def trainable() -> Weights:
        if not isinstance(detector, MaskRCNNDetector):
            raise F2FError(f"{kind} trains a Mask R-CNN, and the run's detector is a {detector.family}. Use s2s.")
        return detector.weights

    with run.files.lock(), resume_log(run.files.path / "baselines" / "detections.log") as log:
        dataset = VideoDataset(detector, run.header.manifest.sampling, sequences, log)
        if kind == "h2f":
            for name, count in horizons.items():
                stage(
                    f"h2f-{name}", _detector_job(_stacked(trainable()), dataset, count, partial(np.concatenate, axis=2))
                )
        elif kind == "s2s":
            with hardware.seeded(seed):
                model = NextLabelPredictor(len(detector.classes))
            model.loaded(stage("s2s-single", predictor(model, 1, 2e-3)))
            stage("s2s", predictor(model, HORIZONS["mid"], 3e-4), share=0.25)
        else:
            with hardware.seeded(seed):
                weights, rgb = trainable(), NextFramePredictor()
            rgb.loaded(stage("x2x", predictor(rgb, 1, 5e-4)))
            stage("x2x-tuned", _detector_job(weights, dataset, 1, partial(rgb.picture, steps=1)), share=0.25)
    return resumed


def _stacked(weights: Weights) -> Weights:
    """The first layer repeated for four frames and divided by four, so that a still scene gives what it gave."""
    first = "backbone.body.conv1.weight"
    tensors = weights.tensors | {first: weights.tensors[first].float().repeat(1, INPUT_FRAMES, 1, 1) / INPUT_FRAMES}
    return Weights(weights.architecture.model_copy(update={"frames": INPUT_FRAMES}), tensors)


def _detector_job(
    start: Weights, dataset: VideoDataset, steps: int, shown: Callable[[list[np.ndarray]], np.ndarray]
) -> Callable[[Job], int]:
    """Train a detector to find the future's objects in a picture that is made from the four frames seen."""
    windows = dataset.windows(steps, targets=True)

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Labels]:
        window = dataset.drawn(windows, random)
        return shown([dataset.frame(place) for place in window[:INPUT_FRAMES]]), dataset.labels(window[-1])

    return lambda job: fit_detector(job, start, recipe_for(start), draw)


def _fit_predictor(job: Job, model: NextFramePredictor, dataset: VideoDataset, steps: int, learning_rate: float) -> int:
    windows = dataset.windows(steps, targets=False)

    def picture(place: Place) -> np.ndarray:
        return label_map(dataset.detections(place)) if isinstance(model, NextLabelPredictor) else dataset.frame(place)

    def crop(random: np.random.Generator) -> torch.Tensor:
        """Around a pixel that changes, the likelier the more it does."""
        frames = [picture(place) for place in dataset.drawn(windows, random)]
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

    return fit(job, model, draw, model.loss, learning_rate)
