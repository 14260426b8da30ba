"""Matching predictions with true masks, and average precision: for the codec's agreement and for forecasts alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from f2f.core.instances import Instance, Instances, Mask, class_key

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

    def share_on_void(self, mask: Mask) -> float:
        return sum(mask.overlap(region) for region in self.void) / max(mask.area, 1)


@dataclass(frozen=True)
class Matches:
    """One frame's predictions. `outcomes` (thresholds, predictions) is 1 for a hit, 0 for a miss, -1 if ignored."""

    scores: np.ndarray
    outcomes: np.ndarray
    objects: int


def match(predictions: Iterable[Instance], truth: Truth) -> Matches:
    """Give each prediction, best score first, the free true mask of its class that it overlaps most."""
    ranked = sorted(predictions, key=lambda item: -item.score)
    ious, excused = np.zeros((len(ranked), len(truth.required))), np.zeros((len(THRESHOLDS), len(ranked)), bool)
    for row, item in enumerate(ranked):
        ious[row] = truth.ious(item, truth.required)
        excused[:, row] = max([*truth.ious(item, truth.optional), truth.share_on_void(item.mask)]) >= THRESHOLDS
    scores = np.array([item.score for item in ranked], np.float32)
    return Matches(scores, greedy_outcomes(ious, excused, THRESHOLDS), len(truth.required))


def greedy_outcomes(ious: np.ndarray, excused: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The `outcomes` of `Matches`. Each prediction in turn takes the free true object that it overlaps most.

    Args:
        ious: (predictions, true objects), the best score first.
        excused: (thresholds, predictions), whether one that gets no match is ignored.
    """
    free, outcomes = np.ones((len(thresholds), ious.shape[1]), bool), -excused.astype(np.int8)
    for row in np.flatnonzero(ious.max(1, initial=0) >= thresholds[0]):
        overlaps = free * ious[row]
        hit = overlaps.max(axis=1) >= thresholds
        outcomes[hit, row] = 1
        free[hit, overlaps.argmax(axis=1)[hit]] = False
    return outcomes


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
