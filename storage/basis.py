"""The linear map between a detector's channels and a store's codes. A feature's codes are its coefficients in it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from f2f.storage.pyramid import PyramidShape


@dataclass(frozen=True, eq=False)
class Basis:
    """An invertible change of channels, with the codes that matter most first.

    Attributes:
        mean: float32 (levels, channels).
        analysis: float32 (codes, channels); `codes = analysis @ (features - mean)`.
        synthesis: float32 (channels, codes), the inverse of `analysis`.

    Unless the levels share their channels, each has its own two matrices, along a first axis. Narrower levels are
    padded with zeros.
    """

    shape: PyramidShape
    mean: Tensor
    analysis: Tensor
    synthesis: Tensor

    @classmethod
    def from_bytes(cls, shape: PyramidShape, data: bytes) -> Basis:
        rows, levels = torch.tensor(np.frombuffer(data, "<f4")).view(-1, max(shape.channels)), len(shape.levels)
        matrices = rows[levels:].view(2, -1, rows.shape[1], rows.shape[1])
        return cls(shape, rows[:levels], *(matrices[:, 0] if shape.shared else matrices))

    def to_bytes(self) -> bytes:
        return b"".join(values.tobytes() for values in self.arrays.values())

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean.numpy(), "analysis": self.analysis.numpy(), "synthesis": self.synthesis.numpy()}

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def encode(self, features: Tensor, level: int, count: int | None = None) -> Tensor:
        """Map features (..., channels, height, width) to their first `count` codes."""
        return _mix(self._matrix(self.analysis, level)[:count], features - self._mean(level).to(features))

    def decode(self, codes: Tensor, level: int) -> Tensor:
        """Map leading codes (..., count, height, width) to features. The codes left out count as zero."""
        return _mix(self._matrix(self.synthesis, level)[:, : codes.shape[-3]], codes).add_(self._mean(level).to(codes))

    def _matrix(self, matrices: Tensor, level: int) -> Tensor:
        width = self.shape.width(level)
        return matrices if self.shape.shared else matrices[self.shape.levels.index(level), :width, :width]

    def _mean(self, level: int) -> Tensor:
        return self.mean[self.shape.levels.index(level), : self.shape.width(level), None, None]


def _mix(matrix: Tensor, planes: Tensor) -> Tensor:
    with torch.autocast(planes.device.type, enabled=False):
        return torch.matmul(matrix.to(planes), planes.flatten(-2)).unflatten(-1, planes.shape[-2:])
