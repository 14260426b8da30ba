"""Average precision of masks, for the codec's agreement and for forecasts alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from f2f.pipeline.detector.instances import Instance, Instances, Mask, class_key

THRESHOLDS = np.arange(50, 100, 5) / 100
MIN_AREA = 100
"""True objects of fewer pixels need not be found."""
SURE_SCORE = 0.7
"""The detector's masks count as truth from this score up."""


@dataclass(frozen=True)
class Truth:
    """What a frame holds: masks to find, masks that may be found or missed, and regions where nothing counts."""

    required: Sequence[Mask]
    optional: Sequence[Mask] = ()
    void: Sequence[Mask] = ()
    classes: Mapping[Mask, str] = field(default_factory=dict)
    """The class that a prediction must have to match each mask. One that is not listed takes any."""

    @classmethod
    def from_detections(cls, detections: Instances) -> Truth:
        sure = [item.score >= SURE_SCORE and item.mask.area >= MIN_AREA for item in detections]
        return cls(
            [item.mask for item, counts in zip(detections, sure) if counts],
            [item.mask for item, counts in zip(detections, sure) if not counts],
            classes={item.mask: class_key(item.name) for item in detections},
        )

    def ious(self, item: Instance, masks: Sequence[Mask]) -> list[float]:
        """With each of the masks, and 0 with those of another class."""
        name = class_key(item.name)
        return [item.mask.iou(mask) if self.classes.get(mask, name) == name else 0.0 for mask in masks]


@dataclass(frozen=True)
class Matches:
    """One frame's predictions. `outcomes` (thresholds, predictions) is 1 for a hit, 0 for a miss, -1 if ignored."""

    scores: np.ndarray
    outcomes: np.ndarray
    objects: int


def match(predictions: Iterable[Instance], truth: Truth) -> Matches:
    """Give each prediction, best score first, the free true mask of its class that it overlaps most."""
    ranked = sorted(predictions, key=lambda item: -item.score)
    free = np.ones((len(THRESHOLDS), len(truth.required)), bool)
    outcomes = np.zeros((len(THRESHOLDS), len(ranked)), np.int8)
    for column, item in enumerate(ranked):
        excuses = truth.ious(item, truth.optional)
        excuses.append(sum(item.mask.overlap(region) for region in truth.void) / max(item.mask.area, 1))
        outcomes[max(excuses) >= THRESHOLDS, column] = -1
        if truth.required:
            overlaps = free * np.array(truth.ious(item, truth.required))
            hit = overlaps.max(axis=1) >= THRESHOLDS
            outcomes[hit, column] = 1
            free[hit, overlaps.argmax(axis=1)[hit]] = False
    return Matches(np.array([item.score for item in ranked], np.float32), outcomes, len(truth.required))


def average_precision(frames: Sequence[Matches]) -> np.ndarray | None:
    """Uninterpolated AP from 0 to 100 at each IoU threshold, or None if there was nothing to find."""
    objects = sum(frame.objects for frame in frames)
    if not objects:
        return None
    order = np.argsort(-np.concatenate([frame.scores for frame in frames]), kind="stable")
    outcomes = np.concatenate([frame.outcomes for frame in frames], axis=1)[:, order]
    return 100 * area_by_steps(outcomes == 1, outcomes >= 0) / objects


def area_by_steps(hits: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The sum of the precisions at the hits. Both are counts (thresholds, predictions), best score first."""
    return (hits * hits.cumsum(axis=1) / np.maximum(counted.cumsum(axis=1), 1)).sum(axis=1)
