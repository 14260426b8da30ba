"""What the heads share: a small network over the pyramid's leading codes, and the way from cells to pixels."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn

from f2f.core import hardware
from f2f.core.instances import Instance, Instances, Size, regions
from f2f.pipeline.detectors.base import Pyramid
from f2f.storage.pyramid import PyramidShape

CELL = 4
"""Heads label cells of this many pixels a side, whatever the pyramid's finest level is."""
_WIDTH = 48


class Targets(NamedTuple):
    """Labels by cell, for a frame or, with a dimension in front, a batch."""

    ids: Tensor
    """(height, width): 0 for the background, -1 where nothing is known, and a number for each object."""
    shares: Tensor
    """(classes, height, width): how much of each cell is of each class."""
    contacts: Tensor
    """(3, height, width): the offset in cells to where the cell's object touches the ground, and its size."""


class Cells(NamedTuple):
    """What the network says about one frame. The channels come first."""

    probabilities: np.ndarray
    """Of each class, the background first."""
    extras: np.ndarray


class BoxlessHead(nn.Module):
    kind: ClassVar[str]
    extras: ClassVar[int]

    def __init__(self, shape: PyramidShape, codes: int, classes: Sequence[str]) -> None:
        super().__init__()
        self.levels, self.codes, self.classes = shape.levels, codes, tuple(classes)
        self.laterals = nn.ModuleList(nn.Conv2d(shape.width(level, codes), _WIDTH, 1) for level in shape.levels)
        self.blocks = nn.ModuleList(_block(2 if shape.finest < level < shape.coarsest else 1) for level in shape.levels)
        self.out = nn.Sequential(nn.ReLU(), nn.Conv2d(_WIDTH, len(classes) + self.extras, 1))

    def forward(self, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
        """Class logits, and what else this kind of head needs."""
        hidden = None
        with hardware.autocast():
            for level, lateral, block in reversed(list(zip(self.levels, self.laterals, self.blocks))):
                merged = lateral(5 * pyramid[level][:, : self.codes].contiguous(memory_format=torch.channels_last))
                if hidden is not None:
                    merged = merged + F.interpolate(hidden, merged.shape[-2:], mode="bilinear")
                hidden = merged + block(merged)
            out = self.out(hidden).float()
        if (scale := 2 ** self.levels[0] / CELL) != 1:
            out = F.interpolate(out, scale_factor=scale, mode="bilinear")
        logits, extras = out.split([len(self.classes), self.extras], 1)
        return logits, extras

    def loss(self, batch: tuple[Pyramid, Targets]) -> Tensor:
        (logits, extras), targets = self(batch[0]), batch[1]
        weights = (targets.ids >= 0) * (1 + (targets.ids > 0))
        by_class = (F.cross_entropy(logits, targets.shares, reduction="none") * weights).mean()
        return 4 * by_class + self._own_loss(extras, targets)

    @torch.no_grad()
    def cells(self, pyramid: Pyramid, size: Size) -> Cells:
        """Without the cells that hold only the backbone's padding."""
        logits, extras = (planes[0, :, : -(-size[0] // CELL), : -(-size[1] // CELL)] for planes in self(pyramid))
        return Cells(logits.softmax(0).cpu().numpy(), extras.cpu().numpy())

    def instances(self, pyramid: Pyramid, size: Size, out_size: Size) -> Instances:
        cells = self.cells(pyramid, size)
        return self.drawn(cells, self.segment(cells), size, out_size)

    def segment(self, cells: Cells) -> np.ndarray:
        """For each cell, 0 or its object's number."""
        raise NotImplementedError

    def drawn(self, cells: Cells, ids: np.ndarray, size: Size, out_size: Size) -> Instances:
        """Each pixel goes to the object with the most of it, where the network sees foreground and one is near."""
        canvas, best = (np.zeros([CELL * side for side in ids.shape], dtype) for dtype in (np.int32, np.float32))
        probabilities = {}
        for id_, mask in regions(ids).items():
            probabilities[id_] = cells.probabilities[:, *mask.window][:, mask.patch].mean(1)
            window = np.s_[max(mask.top - 1, 0) : mask.bottom + 1, max(mask.left - 1, 0) : mask.right + 1]
            pixels = tuple(slice(CELL * part.start, CELL * part.stop) for part in window)
            share = _enlarged(ndimage.gaussian_filter((ids[window] == id_).astype(np.float32), 0.5))
            won = (share > np.maximum(best[pixels], 0.15)) & (
                share + 2 * _enlarged(1 - cells.probabilities[0][window]) > 1.5
            )
            canvas[pixels][won], best[pixels][won] = id_, share[won]
        found = (
            Instance.around(label, self.classes[label], (1 + float(probabilities[id_][label])) / 2, mask)
            for id_, mask in regions(canvas[: size[0], : size[1]]).items()
            for label in [1 + int(probabilities[id_][1:].argmax())]
        )
        return Instances.of(size, found).scaled(out_size)

    def _own_loss(self, extras: Tensor, targets: Targets) -> Tensor:
        raise NotImplementedError


def _enlarged(cells: np.ndarray) -> np.ndarray:
    return cv2.resize(cells, None, fx=CELL, fy=CELL)


def _block(dilation: int) -> nn.Sequential:
    first, second = (nn.Conv2d(_WIDTH, _WIDTH, 3, padding=spread, dilation=spread) for spread in (dilation, 1))
    return nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)
