"""Masks and flow: reading an instance's flow and its sigma, warping its mask by them, and fusing masks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from f2f.core.instances import Instance, Instances, Mask

_MOST_SAMPLES = 400
_LEAST_SPREAD = 8
"""In square pixels. It keeps the growth of a tiny mask near 1."""
_KEPT_PROBABILITY = 0.4
"""A pixel adds to the expected IoU if its chance is above IoU / (1 + IoU), which is this at an IoU of two thirds."""


class MovedInstance(NamedTuple):
    item: Instance
    sigma: float
    """The predicted scale of its place's error, in pixels."""
    in_view: float = 1.0
    """The share of it that is still inside the frame."""


class FlowField(NamedTuple):
    """Over `steps` steps, for each cell: a displacement in x and y and its sigma, all in pixels."""

    planes: np.ndarray
    cell: float
    steps: float

    def at_detections(self, found: Instances) -> list[MovedInstance]:
        """Instances of the frame that the flow ends in."""
        return [self._moved(item, self._under(item.mask)[1].mean(0)) for item in found]

    def warped(self, found: Instances) -> list[MovedInstance]:
        """Instances of the frame that it starts from, each shifted and scaled as best fits its cells."""
        moved = []
        for item in found:
            places, values = self._under(item.mask)
            centre, mean = places.mean(0), values.mean(0)
            offsets = places - centre
            growth = (offsets * values[:, :2]).sum(1).mean() / (np.square(offsets).sum(1).mean() + _LEAST_SPREAD)
            scale = float(np.clip(1 + growth, 0.5, 2))
            whole = _stretched(item.mask, scale, centre * (1 - scale) + mean[:2])
            if (mask := whole.within(found.size).trimmed()).area:
                moved.append(self._moved(item.with_mask(mask), mean)._replace(in_view=mask.area / whole.area))
        return moved

    def _moved(self, item: Instance, mean: np.ndarray) -> MovedInstance:
        x, y, sigma = mean.tolist()
        return MovedInstance(replace(item, velocity=(x / self.steps, y / self.steps)), sigma)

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


def _stretched(mask: Mask, scale: float, shift: np.ndarray) -> Mask:
    """With each point p moved to `scale` * p + `shift`."""
    corner = scale * np.array([mask.left, mask.top]) + shift
    left, top = np.floor(corner).astype(int).tolist()
    x, y = corner % 1 + (scale - 1) / 2
    size = [int(scale * side) + 2 for side in mask.patch.shape[::-1]]
    patch = cv2.warpAffine(mask.patch.astype(np.float32), np.array([[scale, 0, x], [0, scale, y]]), size)
    return Mask(top, left, patch > 0.5)
