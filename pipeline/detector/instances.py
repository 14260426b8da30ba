"""Objects in one frame, each mask kept inside its own box so that memory follows the objects, not the frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Mask:
    """A boolean patch whose first pixel lies at (`top`, `left`) of the frame."""

    top: int
    left: int
    patch: np.ndarray

    @classmethod
    def from_full(cls, full: np.ndarray) -> Mask:
        rows, columns = np.flatnonzero(full.any(1)), np.flatnonzero(full.any(0))
        if not len(rows):
            return cls(0, 0, np.zeros((0, 0), bool))
        return cls(int(rows[0]), int(columns[0]), full[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy())

    @property
    def bottom(self) -> int:
        return self.top + self.patch.shape[0]

    @property
    def right(self) -> int:
        return self.left + self.patch.shape[1]

    @property
    def window(self) -> tuple[slice, slice]:
        """Where the patch lies, as an index into the frame."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.patch))

    def full(self, size: tuple[int, int]) -> np.ndarray:
        """The mask as a boolean array of the frame's (height, width)."""
        full = np.zeros(size, bool)
        full[self.window] = self.patch
        return full

    def overlap(self, other: Mask) -> int:
        """The number of pixels in both masks."""
        top, bottom = max(self.top, other.top), min(self.bottom, other.bottom)
        left, right = max(self.left, other.left), min(self.right, other.right)
        if top >= bottom or left >= right:
            return 0
        a, b = (m.patch[top - m.top : bottom - m.top, left - m.left : right - m.left] for m in (self, other))
        return int(np.count_nonzero(a & b))


@dataclass(frozen=True, eq=False)
class Instance:
    """One object. `box` is (left, top, right, bottom) in pixels, and `label` indexes the detector's classes."""

    label: int
    name: str
    score: float
    box: tuple[float, float, float, float]
    mask: Mask


@dataclass(frozen=True, eq=False)
class Instances:
    """The objects of a frame of `size` (height, width), highest score first."""

    size: tuple[int, int]
    objects: tuple[Instance, ...]

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: int) -> Instance:
        return self.objects[index]

    def __iter__(self) -> Iterator[Instance]:
        return iter(self.objects)

    @property
    def masks(self) -> np.ndarray:
        """All masks at the frame's size: bool (objects, height, width)."""
        return np.array([item.mask.full(self.size) for item in self], bool).reshape(-1, *self.size)
