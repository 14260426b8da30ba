"""Masks and flow: reading an instance's flow and its sigma, warping its mask by them, and fusing masks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from f2f.core.instances import Instance, Instances, Mask

_MOST_SAMPLES = 400
LEAST_SPREAD = 8
"""In square pixels. It keeps the growth of a tiny mask near 1."""
_KEPT_PROBABILITY = 0.4
"""A pixel adds to the expected IoU if its chance is above IoU / (1 + IoU), which is this at an IoU of two thirds."""


class MovedInstance(NamedTuple):
    item: Instance
    sigma: float
    """The predicted scale of its place's error, in pixels."""
    in_view: float = 1.0
    """The share of it that is still inside the frame."""
    evidence: Sequence[float] = ()
    """What its track says of whether it will match."""


class Moves(NamedTuple):
    """Where a frame's objects will be after `steps` steps, a row each, in pixels. Each is scaled about its centre."""

    found: Instances
    steps: float
    centres: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray
    sigmas: np.ndarray
    evidence: np.ndarray

    def warped(self) -> list[MovedInstance]:
        """Without those that have left the frame."""
        moved = []
        for item, centre, shift, scale, sigma, evidence in zip(self.found, *self[2:]):
            whole, (x, y) = _stretched(item.mask, scale, centre * (1 - scale) + shift), (shift / self.steps).tolist()
            if (mask := whole.within(self.found.size).trimmed()).area:
                there = replace(item.with_mask(mask), velocity=(x, y))
                moved.append(MovedInstance(there, float(sigma), mask.area / whole.area, evidence.tolist()))
        return moved


class FlowField(NamedTuple):
    """Over `steps` steps, for each cell: a displacement in x and y and its sigma, all in pixels."""

    planes: np.ndarray
    cell: float
    steps: float

    def at_detections(self, found: Instances) -> list[MovedInstance]:
        """Instances of the frame that the flow ends in."""
        means = (self._under(item.mask)[1].mean(0).tolist() for item in found)
        return [
            MovedInstance(replace(item, velocity=(x / self.steps, y / self.steps)), sigma)
            for item, (x, y, sigma) in zip(found, means)
        ]

    def moves(self, found: Instances) -> Moves:
        """Of instances of the frame that it starts from: the shift and the scale that best fit each one's cells."""
        rows = np.empty((len(found), 6))
        for row, item in zip(rows, found):
            places, values = self._under(item.mask)
            offsets = places - (centre := places.mean(0))
            growth = (offsets * values[:, :2]).sum(1).mean() / (np.square(offsets).sum(1).mean() + LEAST_SPREAD)
            row[:] = *centre, *values.mean(0), np.clip(1 + growth, 0.5, 2)
        return Moves(found, self.steps, rows[:, :2], rows[:, 2:4], rows[:, [5, 5]], rows[:, 4], rows[:, :0])

    def _under(self, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of some of a mask's pixels, and the three values at each."""
        inside = np.flatnonzero(mask.patch)
        y, x = np.divmod(inside[:: len(inside) // _MOST_SAMPLES + 1], mask.patch.shape[1])
        places = np.stack([x + mask.left, y + mask.top], 1) + 0.5
        columns, rows = (places / self.cell).astype(int).clip(max=np.array(self.planes.shape[:0:-1]) - 1).T
        return places, self.planes[:, rows, columns].T


def fused_mask(masks: Sequence[Mask], shares: Sequence[float], sigma: float) -> Mask:
    """The mask to give for an object that is one of these, with these probabilities, and about `sigma` pixels off."""
    blur = max(min(sigma, masks[0].area ** 0.5 / 4), 0.1)
    margin = int(2 * blur) + 2
    top, left = min(mask.top for mask in masks) - margin, min(mask.left for mask in masks) - margin
    bottom, right = max(mask.bottom for mask in masks) + margin, max(mask.right for mask in masks) + margin
    probabilities = np.zeros((bottom - top, right - left), np.float32)
    for mask, share in zip(masks, shares):
        probabilities[mask.moved(-left, -top).window] += np.float32(share) * mask.patch
    cv2.GaussianBlur(probabilities, (0, 0), blur, probabilities)
    return Mask(top, left, probabilities > _KEPT_PROBABILITY * probabilities.max())


def _stretched(mask: Mask, scale: np.ndarray, shift: np.ndarray) -> Mask:
    """With each point p moved to `scale` * p + `shift`."""
    corner = scale * np.array([mask.left, mask.top]) + shift
    left, top = np.floor(corner).astype(int).tolist()
    x, y = corner % 1 + (scale - 1) / 2
    size = [int(side) + 2 for side in scale * mask.patch.shape[::-1]]
    patch = cv2.warpAffine(mask.patch.astype(np.float32), np.array([[scale[0], 0, x], [0, scale[1], y]]), size)
    return Mask(top, left, patch > 0.5)
