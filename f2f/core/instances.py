"""Objects in one frame, each mask kept inside its own box so that memory follows the objects, not the frame."""

from __future__ import annotations

import base64
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Size = tuple[int, int]
"""(height, width) in pixels."""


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

    @classmethod
    def from_json(cls, top: int, left: int, height: int, width: int, text: str) -> Mask:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8), count=height * width)
        return cls(top, left, bits.view(bool).reshape(height, width))

    def to_json(self) -> tuple[int, int, int, int, str]:
        text = base64.b64encode(zlib.compress(np.packbits(self.patch).data, 1)).decode()
        return self.top, self.left, self.patch.shape[0], self.patch.shape[1], text

    def trimmed(self) -> Mask:
        """In the smallest patch that holds it."""
        return Mask.from_full(self.patch).moved(self.left, self.top)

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

    def moved(self, x: float, y: float) -> Mask:
        """Moved by whole pixels. It may then lie partly outside the frame."""
        return Mask(self.top + round(y), self.left + round(x), self.patch)

    def scaled(self, size: tuple[int, int], new_size: tuple[int, int]) -> Mask:
        """As it would be in the frame resized to `new_size`, by nearest neighbours."""
        rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(size, new_size))
        (top, bottom), (left, right) = (
            rows.searchsorted([self.top, self.bottom]),
            columns.searchsorted([self.left, self.right]),
        )
        return Mask(int(top), int(left), self.patch[rows[top:bottom] - self.top][:, columns[left:right] - self.left])

    def within(self, size: tuple[int, int]) -> Mask:
        """The part inside a frame of (height, width)."""
        top, left = min(max(self.top, 0), size[0]), min(max(self.left, 0), size[1])
        rows, columns = (slice(max(-at, 0), max(side - at, 0)) for at, side in zip((self.top, self.left), size))
        return Mask(top, left, self.patch[rows, columns])

    def iou(self, other: Mask) -> float:
        shared = self.overlap(other)
        return shared / (self.area + other.area - shared) if shared else 0.0

    def overlap(self, other: Mask) -> int:
        """The number of pixels in both masks."""
        top, bottom = max(self.top, other.top), min(self.bottom, other.bottom)
        left, right = max(self.left, other.left), min(self.right, other.right)
        if top >= bottom or left >= right:
            return 0
        a, b = (m.patch[top - m.top : bottom - m.top, left - m.left : right - m.left] for m in (self, other))
        return int(np.count_nonzero(a & b))


def class_key(name: str) -> str:
    """Classes are matched by name, whatever its case, its spacing and the form of its accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def drawn(masks: Iterable[tuple[int, Mask]], size: tuple[int, int]) -> np.ndarray:
    """A map of ids, with 0 where there is no mask. Later masks cover earlier ones."""
    ids = np.zeros(size, np.int16)
    for id_, mask in masks:
        ids[mask.window][mask.patch] = id_
    return ids


def regions(ids: np.ndarray, first: int = 1) -> dict[int, Mask]:
    """The mask of each id from `first` up in a map of ids, in one pass over it."""
    from scipy.ndimage import find_objects

    windows = ((id_, window) for id_, window in enumerate(find_objects(ids)[first - 1 :], first) if window)
    return {id_: Mask(window[0].start, window[1].start, ids[window] == id_) for id_, window in windows}


@dataclass(frozen=True, eq=False)
class Instance:
    """One object. `box` is (left, top, right, bottom) in pixels, and `label` indexes the detector's classes."""

    label: int
    name: str
    score: float
    box: tuple[float, float, float, float]
    mask: Mask
    certainty: float = 1.0
    """The part of `score` that is about the forecast's place, as against whether there is an object at all."""
    velocity: tuple[float, float] = (0.0, 0.0)
    """Pixels a step in x and y, if the method knows."""
    track: int | None = None

    @classmethod
    def around(cls, label: int, name: str, score: float, mask: Mask) -> Instance:
        """An instance whose box is its mask's patch."""
        return cls(label, name, score, (mask.left, mask.top, mask.right, mask.bottom), mask)

    @property
    def present(self) -> bool:
        """Whether it counts where instances cannot be ranked: in pictures, semantic maps and coverage."""
        return self.score >= 0.5 * self.certainty

    def with_mask(self, mask: Mask) -> Instance:
        return replace(self, box=(mask.left, mask.top, mask.right, mask.bottom), mask=mask)


@dataclass(frozen=True, eq=False)
class Instances:
    """The objects of a frame of `size` (height, width), highest score first."""

    size: tuple[int, int]
    objects: tuple[Instance, ...]

    @classmethod
    def of(cls, size: tuple[int, int], objects: Iterable[Instance]) -> Instances:
        """Ranked, and without those whose masks are empty."""
        return cls(size, tuple(sorted((item for item in objects if item.mask.area), key=lambda item: -item.score)))

    @classmethod
    def from_json(cls, content: Sequence[Any]) -> Instances:
        (height, width), rows = content
        objects = (
            Instance(label, name, score, tuple(box), Mask.from_json(*mask), certainty, tuple(velocity), track)
            for label, name, score, box, mask, certainty, velocity, track in rows
        )
        return cls((height, width), tuple(objects))

    def to_json(self) -> Sequence[Any]:
        """Everything, without loss, for f2f's own files."""
        return self.size, [
            (x.label, x.name, x.score, x.box, x.mask.to_json(), x.certainty, x.velocity, x.track) for x in self
        ]

    def only_present(self) -> Instances:
        return Instances(self.size, tuple(item for item in self if item.present))

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: int) -> Instance:
        return self.objects[index]

    def __iter__(self) -> Iterator[Instance]:
        return iter(self.objects)

    def scaled(self, size: tuple[int, int]) -> Instances:
        return Instances.of(size, (item.with_mask(item.mask.scaled(self.size, size)) for item in self))

    @property
    def masks(self) -> np.ndarray:
        """All masks at the frame's size: bool (objects, height, width)."""
        return np.array([item.mask.full(self.size) for item in self], bool).reshape(-1, *self.size)
