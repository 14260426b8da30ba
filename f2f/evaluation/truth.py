"""What a frame's predictions are scored against, and the scoring of one method on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from f2f.core import matching
from f2f.core.instances import Instance, Instances, Mask, class_key
from f2f.core.matching import THRESHOLDS, Matches, Truth
from f2f.evaluation.metrics import cityscapes, coco, coverage, semantic
from f2f.labels.base import ANY_CLASS, Labels

POOLED = "all"
"""The one row of AP without labels. A match needs the same class, but all classes are ranked together."""
ALL, MOVING, COCO, BOX = RULES = range(4)
"""The ways in which every prediction is matched."""
MEASURES = (*semantic.MEASURES, *coverage.MEASURES)
PREDICTION = np.dtype(
    [("window", "i4"), ("class", "i2"), ("score", "f8"), ("outcomes", "i1", (len(RULES), len(THRESHOLDS)))]
)
_CORNERS_TO_SIDES = np.array([[1, 0, -1, 0], [0, 1, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1]])
_LEAST_SPEED = 0.05
"""An object moves if it crosses this share of its size in a step, and a pixel at least."""


@dataclass(frozen=True)
class FrameTruth:
    labels: Labels
    by_class: Mapping[str, Truth]
    moving: Mapping[str, Truth]
    classes: Sequence[str]
    """Of `class_map`."""
    class_map: np.ndarray
    match: Callable[[Iterable[Instance], Truth], Matches]

    @classmethod
    def of_labels(cls, labels: Labels, classes: Sequence[str], velocity: np.ndarray) -> FrameTruth:
        by_class = {name: cityscapes.truth_of(labels, name) for name in classes}
        class_map = semantic.painted([*labels.crowds, *labels.objects], classes, labels.size)
        class_map[labels.void.window][labels.void.patch] = -1
        return cls(labels, by_class, _moving(by_class, velocity), classes, class_map, cityscapes.match)

    @classmethod
    def of_detections(cls, found: Instances, classes: Sequence[str], velocity: np.ndarray) -> FrameTruth:
        by_class = {POOLED: Truth.from_detections(found)}
        labels = Labels(found.size, [(POOLED, mask) for mask in by_class[POOLED].required])
        return cls(
            labels, by_class, _moving(by_class, velocity), classes, semantic.class_map(found, classes), matching.match
        )

    @property
    def required(self) -> list[Mask]:
        return [mask for truth in self.by_class.values() for mask in truth.required]

    def score(self, found: Instances) -> tuple[np.ndarray, np.ndarray]:
        """A row for each prediction, and one for the window. Classes are matched by name, never by number."""
        rows, objects, size, found = [], [], self.labels.size, self._named(found)
        for index, (name, truth) in enumerate(self.by_class.items()):
            own = [item for item in found if self.match is matching.match or class_key(item.name) == name]
            matches = (
                self.match(own, truth),
                self.match(own, self.moving[name]),
                *(self._by_coco(own, name, boxes) for boxes in (False, True)),
            )
            outcomes = np.stack([rule.outcomes for rule in matches]).transpose(2, 0, 1)
            rows += [(0, index, item.score, outcome) for item, outcome in zip(own, outcomes)]
            objects.append([rule.objects for rule in matches])
        table = semantic.contingency(self.class_map, semantic.class_map(found, self.classes), len(self.classes))
        shared, counted = (
            table.diagonal()[1:],
            [item.mask for item in found if item.present and not self._excused(item.mask)],
        )
        window = {
            "objects": np.array(objects, np.int32),
            "pixels": np.array([shared, table.sum(0)[1:] + table.sum(1)[1:] - shared], np.int32),
            "measures": np.array(semantic.measures(table) + coverage.measures(self.required, counted, size)),
        }
        kind = np.dtype([(name, value.dtype, value.shape) for name, value in window.items()])
        return np.array(rows, PREDICTION), np.array([tuple(window.values())], kind)

    def trackable(self, found: Instances) -> tuple[Instances, np.ndarray]:
        """The instances that count as tracks, and each true object's IoU with each: of boxes, if the labels are."""
        from pycocotools.mask import iou

        labels, kept, columns = self.labels, [], []
        masks = [*(mask for _, mask in labels.objects), *labels.ignored]
        for item in self._named(found):
            if not item.present or (name := class_key(item.name)) not in self.by_class:
                continue
            if labels.boxes:
                xywh = np.array([item.box, *map(labels.box, masks)], float) @ _CORNERS_TO_SIDES
                overlaps = iou(xywh[:1], xywh[1:], [0] * len(masks))[0]
                excused = overlaps[len(labels.objects) :].max(initial=0) >= 0.5
            else:
                overlaps = np.array([item.mask.iou(mask) for mask in masks])
                excused = any(
                    2 * item.mask.overlap(x) > item.mask.area
                    for x in (labels.void, *(crowd for _, crowd in labels.crowds))
                )
            own = overlaps[: len(labels.objects)] * [other == name for other, _ in labels.objects]
            if own.max(initial=0) >= 0.5 or not excused:
                kept.append(item)
                columns.append(own)
        return Instances(found.size, tuple(kept)), np.array(columns).reshape(len(kept), len(labels.objects)).T

    def _named(self, found: Instances) -> Instances:
        if ANY_CLASS not in self.by_class:
            return found
        return Instances(found.size, tuple(replace(item, name=ANY_CLASS) for item in found))

    def _by_coco(self, ranked: Sequence[Instance], row: str, boxes: bool) -> Matches:
        """pycocotools takes one class at a time, so the pooled row is matched class by class."""
        truth, names = self.by_class[row], [class_key(item.name) for item in ranked]
        objects = [mask for name, mask in self.labels.objects if name == row]
        crowds = [mask for name, mask in self.labels.crowds if name == row]
        crowds += () if self.labels.boxes else self.labels.ignored  # an ignored box is matched as a box
        unasked = [*truth.optional, *(self.labels.ignored if self.labels.boxes else ())]
        outcomes = np.zeros((len(THRESHOLDS), len(ranked)), np.int8)
        for name in set(names):
            columns = [at for at, other in enumerate(names) if other == name]
            own, optional = (
                [mask for mask in masks if truth.classes.get(mask, name) == name] for masks in (objects, unasked)
            )
            outcomes[:, columns] = coco.match(
                [ranked[at] for at in columns],
                own,
                optional,
                crowds,
                self.labels.size,
                self.labels.box if boxes else None,
            ).outcomes
        return Matches(np.array([item.score for item in ranked]), outcomes, len(objects))

    def _excused(self, mask: Mask) -> bool:
        """Whether a mask lies mostly where nothing has to be found, and is no true object's match."""
        truths = self.by_class.values()
        regions = {id(region): region for truth in truths for region in (*truth.optional, *truth.void)}.values()
        return any(2 * mask.overlap(region) > mask.area for region in regions) and all(
            mask.iou(other) < 0.5 for other in self.required
        )


def _moving(by_class: Mapping[str, Truth], velocity: np.ndarray) -> dict[str, Truth]:
    """The truth with the objects that stand still in the picture made void."""

    def moves(mask: Mask) -> bool:
        speed = np.median(np.linalg.norm(velocity[mask.window][mask.patch], axis=1))
        return speed >= max(_LEAST_SPEED * math.sqrt(mask.area), 1)

    split = {name: [(mask, moves(mask)) for mask in truth.required] for name, truth in by_class.items()}
    return {
        name: replace(
            truth,
            required=[mask for mask, moving in split[name] if moving],
            void=[*truth.void, *(mask for mask, moving in split[name] if not moving)],
        )
        for name, truth in by_class.items()
    }
