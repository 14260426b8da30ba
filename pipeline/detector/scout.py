"""A cheap guess at where the objects are: the detector's own box head, on the leading codes and few proposals."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from f2f.pipeline.detector.backbone import Pyramid
from f2f.pipeline.detector.head import Head, Size
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import Weights
from f2f.storage import layout
from f2f.storage.basis import Basis

_PIXELS_PER_PROPOSAL = 2000
_MIN_SCORE = 0.1
_MARGIN_PIXELS, _MARGIN_SHARE = 6, 0.1
_LARGEST_ON_P2 = 150
"""torchvision pools boxes of 112 pixels and more from coarser levels. This leaves room for a wrong guess."""


@dataclass(frozen=True)
class Sightings:
    """Boxes (objects, 4) and their scores, in a frame of `size`."""

    boxes: np.ndarray
    scores: np.ndarray
    size: Size

    @classmethod
    def of(cls, found: Instances) -> Sightings:
        boxes = np.array([item.box for item in found]).reshape(-1, 4)
        return cls(boxes, np.array([item.score for item in found]), found.size)

    def objectness(self) -> np.ndarray:
        """uint8 on P3's grid: the best score of the boxes that touch each cell, with 255 for 1."""
        return (255 * self._painted(layout.OBJECTNESS_LEVEL, self.boxes, self.scores)).round().astype(np.uint8)

    def near(self, level: int) -> Tensor:
        """Whether the head is likely to read each cell of a level."""
        sides = np.sqrt((self.boxes[:, 2:] - self.boxes[:, :2]).prod(1, keepdims=True))
        grown = self.boxes + (_MARGIN_PIXELS + _MARGIN_SHARE * sides) * [-1, -1, 1, 1]
        read = (sides[:, 0] < _LARGEST_ON_P2) | (level != layout.LEVELS[0])
        return torch.from_numpy(self._painted(level, grown, read) > 0)

    def _painted(self, level: int, boxes: np.ndarray, values: np.ndarray) -> np.ndarray:
        cells = np.zeros(layout.grid(self.size, level), np.float32)
        for (left, top, right, bottom), value in zip(boxes.clip(min=0).astype(int) >> level, values):
            inside = cells[top : bottom + 1, left : right + 1]
            np.maximum(inside, value, out=inside)
        return cells


class Scout:
    def __init__(self, weights: Weights, dtype: torch.dtype, basis: Basis, codes: int) -> None:
        self._head, self.codes = Head(weights, dtype, basis, codes, {"min_score": _MIN_SCORE}), codes
        self._most, self._limit = weights.architecture.proposals, threading.Lock()

    def __call__(self, codes: Pyramid, size: Size) -> Sightings:
        maps = self._head.maps({level: planes[:, : self.codes] for level, planes in codes.items()})
        with self._limit:
            self._head.limit_proposals(min(max(math.prod(size) // _PIXELS_PER_PROPOSAL, 100), self._most))
            proposals = self._head.propose(maps, size)
        boxes, scores, _ = self._head.refine(maps, proposals, size)
        return Sightings(boxes.cpu().numpy(), scores.cpu().numpy(), size)
