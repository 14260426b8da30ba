"""Linking each frame's detections to those of the frame before, and following the links back through a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from f2f.core.instances import Instance, Instances
from f2f.core.windows import INPUT_FRAMES
from f2f.inference.objects import flow

CENTRE, LOG_SIDES, BOX, SCORE, LOG_AREA = slice(0, 2), slice(2, 4), slice(4, 8), 8, 9
"""The parts of a shape. The sides are those of the rectangle with the mask's variance; a stray pixel hardly counts."""
GAPS = INPUT_FRAMES - 1
_LEAST_IOU, _LEAST_SIDE = 0.25, 4
_NEIGHBOURS, _FARTHEST = 3, 3
"""An object may have jumped from one of this many detections, no more than that many times its size away."""


class Links(NamedTuple):
    """A frame's detections, a row each, and where they were a time step earlier."""

    found: Instances
    shapes: np.ndarray
    flows: np.ndarray
    partners: np.ndarray
    """The index of the same object in the frame before, or -1."""
    earlier: np.ndarray
    """Its shape there, or NaN."""

    @classmethod
    def by_optical_flow(cls, found: Instances, before: Instances, velocities: np.ndarray) -> Links:
        """From how far each pixel has come: (height, width, x and y)."""
        points = flow.points_of(found)
        x, y = points.astype(int).transpose(2, 0, 1)
        return cls._matched(found, _shapes(found), before, _shapes(before), flow.fitted(points, velocities[y, x]))

    @classmethod
    def by_codes(
        cls, found: Instances, before: Instances, codes: Sequence[Tensor], dense: Tensor, cell: float
    ) -> Links:
        """From one level of this frame and the one before, and its backward flow."""
        points, shapes, earlier, flows = flow.points_of(found), _shapes(found), _shapes(before), np.zeros((0, 3))
        if len(found):
            velocities = -cell * flow.sampled(dense[:, :2], dense.new_tensor(points / cell)).cpu().numpy()
            measured = flow.fitted(points, velocities)
            # The dense flow has a limited reach, and loses small things that are fast.
            flows = flow.registered(codes[0], codes[1], cell, points, _with_jumps(measured, shapes, earlier))
        return cls._matched(found, shapes, before, earlier, flows)

    @classmethod
    def _matched(
        cls, found: Instances, shapes: np.ndarray, before: Instances, earlier: np.ndarray, flows: np.ndarray
    ) -> Links:
        boxes, ious = shapes[:, BOX] - flows[:, [0, 1, 0, 1]], np.zeros((len(found), len(before)))
        for row, column in np.argwhere(box_overlaps(boxes, earlier[:, BOX]) > 0).tolist():
            ious[row, column] = found[row].mask.moved(*(-flows[row, :2]).tolist()).iou(before[column].mask)
        ious *= 0.5 + 0.5 * earlier[:, SCORE]
        rows, columns = linear_sum_assignment(-ious)
        partners = np.full(len(found), -1)
        partners[rows] = np.where(ious[rows, columns] > _LEAST_IOU, columns, -1)
        return cls(found, shapes, flows, partners, rows_at(earlier, partners))


class Tracks(NamedTuple):
    """The newest frame's detections with their pasts, newest first. What lies before a track's start is NaN."""

    found: Instances
    shapes: np.ndarray
    """(objects, 4 frames, parts)."""
    flows: np.ndarray
    """(objects, 3 time steps, 3)."""

    @classmethod
    def of(cls, links: Sequence[Links]) -> Tracks:
        """From those of up to three frames in a row, oldest first."""
        newest = links[-1]
        shapes, flows, at = [newest.shapes], [], np.arange(len(newest.found))
        for own in [*links[::-1], *[None] * GAPS][:GAPS]:
            at, own = (at, own) if own else (np.full_like(at, -1), newest)
            shapes.append(rows_at(own.earlier, at))
            flows.append(rows_at(own.flows, at))
            at = np.append(own.partners, -1)[at]
        return cls(newest.found, np.stack(shapes, 1), np.stack(flows, 1))

    @property
    def units(self) -> np.ndarray:
        """(objects, 4), for a move: a shift is measured in the object's own width and height, a log scale as it is."""
        sides = np.exp(self.shapes[:, 0, LOG_SIDES]).clip(_LEAST_SIDE)
        return np.column_stack([sides, np.ones_like(sides)])

    def futures(self, links: Sequence[Links]) -> tuple[np.ndarray, np.ndarray]:
        """From the next frames' links: each object's move to each, and its score there. NaN once it is lost."""
        now, at, shapes = self.shapes[:, :1], np.arange(len(self.found)), []
        for own in links:
            successors = {partner: row for row, partner in enumerate(own.partners.tolist()) if partner >= 0}
            at = np.array([successors.get(row, -1) for row in at.tolist()], int)
            shapes.append(rows_at(own.shapes, at))
        then = np.stack(shapes, 1)
        return (then - now)[..., :4] / self.units[:, None], then[..., SCORE]


def rows_at(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """With NaN for an index of -1."""
    return np.vstack([table, np.full(table.shape[1], np.nan)])[indices]


def box_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The area that each shares with each of the others."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return sides.clip(0).prod(2)


def _with_jumps(flows: np.ndarray, shapes: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Each flow, then those that would have brought it from the nearest earlier detections of about its size."""
    growths = 1 - np.exp((earlier[:, LOG_AREA] - shapes[:, None, LOG_AREA]) / 2)
    jumps = np.dstack([shapes[:, None, CENTRE] - earlier[:, CENTRE], growths])
    distances = np.linalg.norm(jumps[..., :2], axis=2) / np.exp(shapes[:, None, LOG_AREA] / 2)
    distances[(np.abs(growths) > 0.3) | (earlier[:, SCORE] < shapes[:, None, SCORE] / 2)] = np.inf
    jumps = np.where(distances[..., None] < _FARTHEST, jumps, flows[:, None])
    return np.hstack([flows[:, None], np.take_along_axis(jumps, distances.argsort(1)[:, :_NEIGHBOURS, None], 1)])


def _shapes(found: Instances) -> np.ndarray:
    return np.array([_shape(item) for item in found]).reshape(-1, LOG_AREA + 1)


def _shape(item: Instance) -> list[float]:
    patch, left, top = np.ascontiguousarray(item.mask.patch).view(np.uint8), item.mask.left, item.mask.top
    moments, (x, y, width, height) = cv2.moments(patch, True), cv2.boundingRect(patch)
    area = moments["m00"]
    centre = left + moments["m10"] / area + 0.5, top + moments["m01"] / area + 0.5
    log_sides = (math.log(12 * moments[key] / area + 1) / 2 for key in ("mu20", "mu02"))
    return [*centre, *log_sides, left + x, top + y, left + x + width, top + y + height, item.score, math.log(area)]
