"""What every format of labels offers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from f2f.core.errors import F2FError
from f2f.core.files import explained
from f2f.core.instances import Instances, Mask, Size, class_key, drawn
from f2f.core.matching import SURE_SCORE
from f2f.core.records import sha256
from f2f.labels.clips import ClipName
from f2f.pipeline.sources.sizes import check_size

Box = tuple[float, float, float, float]
"""(left, top, right, bottom)."""

ANY_CLASS = "any object"
"""The class of labels that have none. A prediction of any class matches it."""
EMPTY = Mask(0, 0, np.zeros((0, 0), bool))
MAX_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Labels:
    """An image's objects and crowds, each with its class's name, and the pixels that nobody labelled."""

    size: Size
    objects: list[tuple[str, Mask]]
    crowds: list[tuple[str, Mask]] = field(default_factory=list)
    void: Mask = EMPTY
    ignored: Sequence[Mask] = ()
    """Regions of any class that may be found or missed. With masks, they are part of `void` too."""
    tracks: Mapping[Mask, Hashable] = field(default_factory=dict)
    """The ids of the objects that have one."""
    boxes: Mapping[Mask, Box] = field(default_factory=dict)
    """Where the labels are boxes: each exactly, by the mask that fills it."""

    @classmethod
    def of_masks(cls, size: Size, rows: Iterable[tuple[str | None, Hashable, Mask]]) -> Labels:
        """From each one's class, or None to ignore it, and its id, or None."""
        rows = [row for row in rows if row[2].area]
        ignored = [mask for name, _, mask in rows if name is None]
        return cls(
            size,
            objects=[(name, mask) for name, _, mask in rows if name is not None],
            void=Mask.from_full(drawn(((1, mask) for mask in ignored), size) > 0) if ignored else EMPTY,
            ignored=ignored,
            tracks={mask: track for _, track, mask in rows if track not in (None, -1)},
        )

    @classmethod
    def of_boxes(cls, size: Size, rows: Iterable[tuple[str | None, Hashable, Box]]) -> Labels:
        filled_rows = [(name, track, filled(box, size), box) for name, track, box in rows]
        labels = cls.of_masks(size, [row[:3] for row in filled_rows])
        return replace(labels, boxes={mask: box for *_, mask, box in filled_rows})

    def box(self, mask: Mask) -> Box:
        return self.boxes.get(mask) or (mask.left, mask.top, mask.right, mask.bottom)

    def scaled(self, size: tuple[int, int]) -> Labels:
        objects, crowds = (
            [(name, mask.scaled(self.size, size)) for name, mask in pairs] for pairs in (self.objects, self.crowds)
        )
        return Labels(size, [pair for pair in objects if pair[1].area], crowds, self.void.scaled(self.size, size))

    @classmethod
    def from_detections(cls, found: Instances) -> Labels:
        """Model-labelled: the objects that the detector is sure of."""
        return cls(found.size, [(class_key(item.name), item.mask) for item in found if item.score >= SURE_SCORE])


class LabelFile(Protocol):
    """One image's labels, not yet read."""

    @property
    def path(self) -> Path: ...

    def identity(self) -> str:
        """Changes when the labels do."""

    def read(self, size: Size) -> Labels:
        """`size` is the image's, for a format that does not say it."""


class LabelSet(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def numbers(self) -> Mapping[int, str]:
        """The classes by the numbers that the format gives them."""

    @property
    def has_masks(self) -> bool:
        """If not, it has boxes."""

    @property
    def remarks(self) -> Sequence[str]:
        """What the user should know about how it was read."""

    def frames(self, clip: ClipName, alone: bool) -> dict[int, LabelFile]:
        """A clip's labelled frames, if any, by index. `alone` says that there is no other clip they could be of."""


def filled(box: Box, size: Size) -> Mask:
    """The pixels of a frame that a box touches."""
    left, top = (math.floor(min(max(low, 0), side)) for low, side in zip(box[:2], size[::-1]))
    right, bottom = (math.ceil(min(max(high, 0), side)) for high, side in zip(box[2:], size[::-1]))
    return Mask(top, left, np.ones((max(bottom - top, 0), max(right - left, 0)), bool))


def read_sized(labels: LabelFile, size: Size, of: object) -> Labels:
    read = labels.read(size)
    if read.size != size:
        raise F2FError(
            f"{of} is {size[1]}x{size[0]}, and its labels in {labels.path} are {read.size[1]}x{read.size[0]}. "
            "Resize or turn both together."
        )
    return read


def read_bounded(path: Path) -> bytes:
    with explained("read", path):
        if path.stat().st_size > MAX_BYTES:
            raise F2FError(f"{path} is past the limit of {MAX_BYTES >> 30} GB. Split it.")
        return path.read_bytes()


def file_identity(path: Path) -> str:
    return sha256(read_bounded(path)) if path.is_file() else ""


def read_ids(path: Path) -> tuple[np.ndarray, str]:
    """A map of ids of up to sixteen bits, and its mode as Pillow names it."""
    try:
        with Image.open(path) as image:
            check_size((image.height, image.width))
            ids, mode = np.asarray(image), image.mode
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise F2FError(f"The labels {path} cannot be read ({error}). Unpack or export them again.") from error
    if ids.ndim != 2 or ids.min() < 0 or ids.max() >= 2**16:
        raise F2FError(f"{path} is a picture, not a map of instance ids. Unpack or export the labels again.")
    return ids.astype(np.uint16), mode
