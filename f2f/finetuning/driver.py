"""`finetune`: a detector for the classes of some labelled images."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from f2f.finetuning.detector import FROM_NOTHING, fit_detector, recipe_for
from f2f.finetuning.loop import Job
from f2f.finetuning.start import SMALL, starting_weights
from f2f.labels.base import Labels, read_sized
from f2f.labels.cityscapes import GtFine
from f2f.labels.coco import CocoLabels
from f2f.labels.windows import open_labels
from f2f.pipeline.detector.weights import COCO
from f2f.pipeline.sources.discovery import PathLike
from f2f.pipeline.sources.stills import read_image
from f2f.storage.errors import F2FError


@dataclass(frozen=True)
class FinetuneReport:
    detector: str
    classes: tuple[str, ...]
    images: int
    steps: int
    resumed_from_step: int


def safetensors_path(out: PathLike) -> Path:
    path = Path(out).expanduser().absolute()
    if path.suffix != ".safetensors":
        raise F2FError(f"Weights are written as safetensors. Pass {path.with_suffix('.safetensors')} as --out.")
    return path


def finetune(
    labelled: PathLike,
    out: PathLike,
    *,
    detector: str | Path = COCO,
    images: PathLike | None = None,
    steps: int = 6000,
    seed: int = 0,
) -> FinetuneReport:
    """Train a detector on a COCO JSON file, or on the `train` split of a folder in Cityscapes' layout."""
    path, labels = safetensors_path(out), open_labels(labelled)
    if isinstance(labels, CocoLabels):
        pairs = labels.images(Path(images).expanduser() if images else labels.path.parent)
        edited = [file.identity() for _, file in pairs]
    else:
        assert isinstance(labels, GtFine)
        pairs, edited = labels.images("train"), []
    start = starting_weights(detector, labels.classes, seed)
    job = Job(path, start.digest, [(image.name, image.stat().st_size) for image, _ in pairs] + edited, steps, seed)

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Labels]:
        image, file = pairs[random.integers(len(pairs))]
        pixels = read_image(image)
        return pixels, read_sized(file, pixels.shape[:2], image)

    recipe = FROM_NOTHING if detector == SMALL else recipe_for(start)
    resumed = steps if job.finished() else fit_detector(job, start, recipe, draw)
    return FinetuneReport(str(path), start.architecture.classes, len(pairs), steps, resumed)
