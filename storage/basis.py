"""The linear map between a detector's channels and a store's codes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from f2f.storage.layout import LEVELS


@dataclass(frozen=True, eq=False)
class Basis:
    """An invertible change of channels, shared by all levels, with the codes that matter most first.

    Attributes:
        mean: float32 (levels, channels).
        analysis: float32 (codes, channels); `codes = analysis @ (features - mean)`.
        synthesis: float32 (channels, codes), the inverse of `analysis`.
    """

    mean: Tensor
    analysis: Tensor
    synthesis: Tensor

    @property
    def channels(self) -> int:
        return self.analysis.shape[1]

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(array.numpy().tobytes() for array in vars(self).values())).hexdigest()

    def encode(self, features: Tensor, level: int, count: int | None = None) -> Tensor:
        """Map features (..., channels, height, width) to their first `count` codes."""
        return _mix(self.analysis[:count], features - self._mean(level).to(features))

    def decode(self, codes: Tensor, level: int) -> Tensor:
        """Map leading codes (..., count, height, width) to features. The codes left out count as zero."""
        return _mix(self.synthesis[:, : codes.shape[-3]], codes).add_(self._mean(level).to(codes))

    def _mean(self, level: int) -> Tensor:
        return self.mean[LEVELS.index(level), :, None, None]


def _mix(matrix: Tensor, planes: Tensor) -> Tensor:
    with torch.autocast(planes.device.type, enabled=False):
        return torch.matmul(matrix.to(planes), planes.flatten(-2)).unflatten(-1, planes.shape[-2:])
