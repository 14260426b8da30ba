"""Spending a frame's bits by where its objects are."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from f2f.pipeline.detector.backbone import Pyramid
from f2f.pipeline.detector.scout import Sightings
from f2f.storage.codec import quantise
from f2f.storage.layout import TILE, ZERO
from f2f.storage.records import Setting

Detail = Callable[[int, Tensor, slice], Tensor]
"""From a level, the (row, column) of some tiles and a range of codes, to their values: (tiles, codes, 4, 4)."""


def quantised(leading: Pyramid, detail: Detail, setting: Setting, sightings: Sightings) -> dict[int, Tensor]:
    """A frame's stored integers, by level: the leading codes everywhere, and the others only near objects.

    Elsewhere those nearly all round to zero, so they are not even computed.
    """
    stored = {}
    for level, planes in leading.items():
        near, count = sightings.near(level).to(planes), planes.shape[1]
        first = quantise(planes[0], level, setting.step, near)
        stored[level] = integers = F.pad(first, (0, 0, 0, 0, 0, setting.codes - count), value=ZERO)
        tiles = F.max_pool2d(near[None], TILE, ceil_mode=True)[0].nonzero()
        if len(tiles) and setting.codes > count:
            in_a_row = detail(level, tiles, slice(count, setting.codes)).permute(1, 2, 0, 3).flatten(2)
            integers[:, count:, tiles[:, 0], tiles[:, 1]] = quantise(in_a_row, level, setting.step)[:, :, 0]
    return stored
