"""Spending a frame's bits by where its objects are."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.pipeline.detectors.base import Detector, Head, Pyramid
from f2f.pipeline.detectors.boxes import Boxes
from f2f.storage.basis import Basis
from f2f.storage.codec import quantise
from f2f.storage.layout import TILE, ZERO
from f2f.storage.records import Setting

_MIN_SCORE = 0.1
Detail = Callable[[int, Tensor, slice], Tensor]
"""From a level, the (row, column) of some tiles and a range of codes, to their values: (tiles, codes, 4, 4)."""


def fast_head(detector: Detector, dtype: torch.dtype, basis: Basis, codes: int) -> Head:
    """The head whose boxes, from the leading codes, say where a frame is stored in detail."""
    return detector.head(dtype, basis, codes, detector.limits._replace(min_score=_MIN_SCORE))


def quantised(leading: Pyramid, detail: Detail, setting: Setting, boxes: Boxes) -> dict[int, Tensor]:
    """A frame's stored integers, by level: the leading codes everywhere, and the others only near objects.

    Elsewhere those nearly all round to zero, so they are not even computed.
    """
    stored = {}
    for level, planes in leading.items():
        region, count = boxes.region_mask(level).to(planes), planes.shape[1]
        kept = boxes.shape.width(level, setting.codes)
        first = quantise(planes[0], level, setting.step, region)
        stored[level] = integers = F.pad(first, (0, 0, 0, 0, 0, kept - count), value=ZERO)
        tiles = F.max_pool2d(region[None], TILE, ceil_mode=True)[0].nonzero()
        if len(tiles) and kept > count:
            in_a_row = detail(level, tiles, slice(count, kept)).permute(1, 2, 0, 3).flatten(2)
            integers[:, count:, tiles[:, 0], tiles[:, 1]] = quantise(in_a_row, level, setting.step)[:, :, 0]
    return stored
