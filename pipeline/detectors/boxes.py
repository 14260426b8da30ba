"""Where a frame's objects are, as boxes, and as maps on a pyramid's grids."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from f2f.core.instances import Size
from f2f.storage import layout
from f2f.storage.pyramid import PyramidShape

_MARGIN_PIXELS, _MARGIN_SHARE = 6, 0.1


@dataclass(frozen=True)
class Boxes:
    corners: np.ndarray
    """(objects, 4): left, top, right and bottom, in the pixels of a frame of `size`."""
    scores: np.ndarray
    size: Size
    shape: PyramidShape
    largest_side: Mapping[int, float] = field(default_factory=dict)
    """By level, where the head reads it only for boxes below some size."""

    def objectness(self) -> np.ndarray:
        """uint8: the best score of the boxes that touch each cell, with 255 for 1."""
        return (255 * self._rasterised(layout.OBJECTNESS_LEVEL, self.corners, self.scores)).round().astype(np.uint8)

    def region_mask(self, level: int) -> Tensor:
        """Whether the head is likely to read each cell of a level."""
        sides = np.sqrt((self.corners[:, 2:] - self.corners[:, :2]).prod(1, keepdims=True))
        grown = self.corners + (_MARGIN_PIXELS + _MARGIN_SHARE * sides) * [-1, -1, 1, 1]
        return torch.from_numpy(self._rasterised(level, grown, sides[:, 0] < self.largest_side.get(level, np.inf)) > 0)

    def _rasterised(self, level: int, corners: np.ndarray, values: np.ndarray) -> np.ndarray:
        cells = np.zeros(self.shape.grid(self.size, level), np.float32)
        for (left, top, right, bottom), value in zip(corners.clip(min=0).astype(int) >> level, values):
            inside = cells[top : bottom + 1, left : right + 1]
            np.maximum(inside, value, out=inside)
        return cells
