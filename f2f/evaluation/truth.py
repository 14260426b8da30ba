"""What predictions are scored against."""

from collections.abc import Mapping
from pathlib import Path

from f2f.labels.cityscapes import CLASSES, read_labels
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.scoring import MIN_AREA, Matches, Truth, match
from f2f.storage.errors import F2FError

POOLED = "all"
"""The one class of scoring without labels."""


def from_detector(detections: Instances) -> dict[str, Truth]:
    return {POOLED: Truth.from_detections(detections)}


def from_labels(path: Path, size: tuple[int, int]) -> dict[str, Truth]:
    labels = read_labels(path)
    if labels.size != size:
        raise F2FError(f"Its frames are {size[1]}x{size[0]}, and {path} is not. Pass the labels of these frames.")
    truths = {}
    for name in CLASSES.values():
        masks = [mask for other, mask in labels.objects if other == name]
        crowds = [mask for other, mask in labels.crowds if other == name]
        required, small = ([mask for mask in masks if (mask.area >= MIN_AREA) == large] for large in (True, False))
        truths[name] = Truth(required, void=[labels.void, *crowds, *small])
    return truths


def match_by_class(predictions: Instances, truths: Mapping[str, Truth]) -> dict[str, Matches]:
    """Classes are matched by name, never by number."""
    return {
        name: match((item for item in predictions if name in (POOLED, item.name)), truth)
        for name, truth in truths.items()
    }
