"""Clips kept as one image file a frame."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from f2f.pipeline.sources.sizes import check_size, network_size
from f2f.pipeline.sources.source import Pick, Source, Timeline, step_frames
from f2f.storage.errors import F2FError

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", name.rpartition(".")[0])]


def read_image(path: Path) -> np.ndarray:
    """RGB uint8 (height, width, 3), upright."""
    try:
        with Image.open(path) as stored:
            check_size((stored.height, stored.width))
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise F2FError(f"{path} cannot be read as an image ({error}). Replace the file.") from error


@dataclass(frozen=True)
class Stills(Source):
    """Numbered images in the folder `path`. They have no frame rate."""

    names: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return self.path

    @property
    def rate(self) -> float | None:
        return None

    @property
    def chosen(self) -> range:
        return range(0, len(self.names), step_frames(self.sampling, self.rate))

    @property
    def files(self) -> Sequence[Path]:
        return [self.folder / self.names[index] for index in self.chosen]

    def _scan(self) -> Timeline:
        self._check_numbers()
        height, width = read_image(self.files[0]).shape[:2]
        return Timeline(
            picks=tuple(map(Pick, self.chosen)),
            source_frames=len(self.names),
            source_size=(height, width),
            size=network_size((height, width), self.sampling),
            step=self.chosen.step,
            step_seconds=round(self.chosen.step / self.rate, 4) if self.rate else None,
        )

    def _read(self, picks: Sequence[Pick]) -> Iterator[np.ndarray]:
        return (read_image(self.folder / self.names[pick.frame]) for pick in picks)

    def _check_numbers(self) -> None:
        """A missing or a doubled frame would bend time. Timestamps as names jitter, and that is allowed."""
        # The counter is made of the numbers that differ between names: 12 in cam2_12.png, or both of 17.0333.png.
        fields = [re.findall(r"[0-9]+", name.rpartition(".")[0]) for name in self.names]
        varying = [column for column in zip_longest(*fields, fillvalue="") if len(set(column)) > 1]
        counters = [int("".join(digits) or 0) for digits in zip(*varying)] or [0] * len(fields)
        gaps = [after - before for before, after in pairwise(counters)]
        usual = sorted(gaps)[(len(gaps) - 1) // 2] if gaps else 0
        for (before, after), gap in zip(pairwise(self.names), gaps):
            if not 0.5 * usual < gap < 1.5 * usual:
                raise F2FError(
                    f"Its frames are not evenly numbered: {before} is followed by {after}. "
                    "Restore the missing frames, or give each unbroken run a folder of its own."
                )
