"""`finetune`: a detector for the classes of some labelled images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from f2f.finetuning.detector import FROM_NOTHING, fit_detector, recipe_for
from f2f.finetuning.loop import Job
from f2f.finetuning.start import UNTRAINED, starting_weights
from f2f.labels.base import Labels, read_sized
from f2f.labels.cityscapes import find_gt_fine
from f2f.labels.coco import CocoLabels
from f2f.labels.formats import open_labels, require_masks
from f2f.pipeline.detector.sidecar import sidecar_path
from f2f.pipeline.detector.weights import COCO
from f2f.pipeline.runtime import options
from f2f.pipeline.sources.discovery import PathLike, tell
from f2f.pipeline.sources.sizes import network_size, resized, size_of
from f2f.pipeline.sources.stills import read_image
from f2f.storage.errors import F2FError
from f2f.storage.files import explained, file_sha256, local_path
from f2f.storage.records import Sampling


@dataclass(frozen=True)
class FinetuneReport:
    detector: str
    classes: tuple[str, ...]
    images: int
    steps: int
    resumed_from_step: int


def safetensors_path(out: PathLike) -> Path:
    path = local_path(out)
    if path.suffix != ".safetensors":
        raise F2FError(f"Weights are written as safetensors. Pass {path.with_suffix('.safetensors')} as --out.")
    return path


def finetune(
    labelled: PathLike,
    out: PathLike,
    *,
    detector: str | Path = COCO,
    images: PathLike | None = None,
    input_size: str | Sequence[int] | None = None,
    steps: int = 6000,
    seed: int = 0,
) -> FinetuneReport:
    """Train a detector on a COCO JSON file, or on the `train` split of a folder in Cityscapes' layout."""
    path, labels = safetensors_path(out), open_labels(labelled)
    if sidecar_path(path).exists():
        raise F2FError(f"{sidecar_path(path)} would be read as describing the new detector. Pass another --out.")
    if isinstance(labels, CocoLabels):
        pairs = labels.images(local_path(images) if images else labels.path.parent)
    else:
        pairs = find_gt_fine(labels.path).images("train")
    require_masks(labels)
    tell({str(labels.path): " ".join(labels.remarks)} if labels.remarks else {})
    start = starting_weights(detector, labels.classes, seed)
    start = start if input_size is None else start.at_size(options.input_size(input_size))
    size = start.architecture.input_size
    job = Job(path, (start.digest, size), [(_content(image), file.identity()) for image, file in pairs], steps, seed)
    start.announce(detector)

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Labels]:
        image, file = pairs[random.integers(len(pairs))]
        pixels = read_image(image)
        found = read_sized(file, size_of(pixels), image)
        if not size:
            return pixels, found
        scaled = network_size(found.size, Sampling(input_size=size, max_size=size[1]))
        return resized(pixels, scaled), found.scaled(scaled)

    recipe = FROM_NOTHING if detector in UNTRAINED else recipe_for(start)
    resumed = steps if job.finished() else fit_detector(job, start, recipe, draw)
    return FinetuneReport(str(path), start.architecture.classes, len(pairs), steps, resumed)


def _content(image: Path) -> bytes:
    with explained("read", image):
        return file_sha256(image)
