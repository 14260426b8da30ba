"""Moving the last masks by optical flow: as a whole (Shift), or pixel by pixel (Warp)."""

from typing import Literal

import cv2
import numpy as np
from scipy import ndimage

from f2f.core.instances import Instances, Mask

Cleaning = Literal["raw", "closed", "opened"]
_CLOSING, _OPENING = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)) for side in (15, 3))
_SMALLEST_SIDE = 32


def velocities(last: np.ndarray, before: np.ndarray) -> np.ndarray:
    """For each pixel of `last`, how far it has come since `before`: (height, width, x and y), by OpenCV's DIS."""
    (height, width), flow = last.shape[:2], cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    # The preset stops at half the resolution and smooths strongly, both of which lose small objects.
    flow.setFinestScale(0)
    flow.setVariationalRefinementAlpha(5)
    padding = [(0, max(_SMALLEST_SIDE - side, 0)) for side in (height, width)]
    a, b = (np.pad(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), padding, mode="edge") for frame in (last, before))
    return -flow.calc(a, b, None)[:height, :width]


def shift(found: Instances, velocity: np.ndarray, steps: int) -> Instances:
    def shifted(mask: Mask) -> Mask:
        return mask.moved(*(steps * velocity[mask.window][mask.patch].mean(0)).tolist()).within(found.size)

    return Instances.of(found.size, (item.with_mask(shifted(item.mask)) for item in found))


def warp(found: Instances, velocity: np.ndarray, steps: int, cleaning: Cleaning) -> Instances:
    """Each instance carries a flow field of its own, so objects that come to overlap keep their motions."""

    def warped(mask: Mask) -> Mask:
        own = velocity[mask.window]
        for step in range(steps):
            if mask.area:  # rounding the distance so far, not each step, lets slow objects move
                mask, own = _projected(mask, own, np.rint((step + 1) * own) - np.rint(step * own), found.size, cleaning)
        return mask.trimmed().within(found.size)

    return Instances.of(found.size, (item.with_mask(warped(item.mask)) for item in found))


def _projected(
    mask: Mask, own: np.ndarray, moves: np.ndarray, size: tuple[int, int], cleaning: Cleaning
) -> tuple[Mask, np.ndarray]:
    places = np.argwhere(mask.patch) + np.array([mask.top, mask.left]) + moves[mask.patch][:, ::-1].astype(int)
    inside = ((places >= 0) & (places < size)).all(1)
    if not inside.any():
        return Mask(0, 0, np.zeros((0, 0), bool)), own
    corner = places[inside].min(0) - len(_CLOSING)
    rows, columns = (places[inside] - corner).T
    landed = np.zeros((rows.max() + len(_CLOSING) + 1, columns.max() + len(_CLOSING) + 1), bool)
    carried = np.zeros((*landed.shape, 2), np.float32)
    landed[rows, columns], carried[rows, columns] = True, own[mask.patch][inside]
    patch = landed
    if cleaning != "raw":
        patch = ndimage.binary_fill_holes(cv2.morphologyEx(landed.view(np.uint8), cv2.MORPH_CLOSE, _CLOSING))
        carried = carried[*ndimage.distance_transform_edt(~landed, return_distances=False, return_indices=True)]
    if cleaning == "opened":
        patch = cv2.morphologyEx(patch.view(np.uint8), cv2.MORPH_OPEN, _OPENING) > 0
    return Mask(int(corner[0]), int(corner[1]), patch), carried
