"""Clips kept as one image file a frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from f2f.core.errors import F2FError
from f2f.core.records import sha256
from f2f.pipeline.sources import frame_names, pictures
from f2f.pipeline.sources.sizes import check_size
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import Clock, FrameRef, Frames, Timeline

SUFFIXES = frozenset(".avif .bmp .jfif .jp2 .jpeg .jpg .pgm .png .pnm .ppm .tga .tif .tiff .webp".split())  # noqa: SIM905
_SAMPLED_FOR_LEVELS = 16


class _UnreadableError(F2FError):
    pass


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_size((image.height, image.width))
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise _UnreadableError(f"{path} cannot be read as an image ({error}). Replace the file.") from error


def _values(path: Path) -> np.ndarray:
    """Upright: RGB uint8, or the file's own grey or RGB values where it has more bits."""
    with _opened(path) as stored:
        if stored.mode.startswith(("I", "F")):
            return np.asarray(ImageOps.exif_transpose(stored))
        if _has_deep_colour(stored):
            import cv2  # Pillow keeps only the high byte of those

            values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            if values is None:
                raise ValueError("it is damaged")
            return values[..., ::-1]
        return np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))


def _has_deep_colour(image: Image.Image) -> bool:
    return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def read_image(path: Path, levels: tuple[float, float] | None = None) -> np.ndarray:
    """RGB uint8 (height, width, 3), upright. More bits are scaled by the clip's `levels`, or else by the image's."""
    values = _values(path)
    return values if values.dtype == np.uint8 else pictures.to_bytes(values, levels or pictures.levels_of([values]))


def _checked_size(path: Path) -> tuple[int, int]:
    """Upright. Damage is found without decoding at full size, where the format allows."""
    with _opened(path) as image:
        size, orientation = (image.height, image.width), Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        image.draft(None, (1, 1))
        image.verify() if image.format == "PNG" else image.load()
        return size[::-1] if orientation > 4 and image.format != "TIFF" else size


@dataclass(frozen=True)
class Stills(Source):
    """Images in the folder `path`, in order. Their names may give their times."""

    names: tuple[str, ...]
    rate: float | None = None
    """From a description beside them."""

    @property
    def folder(self) -> Path:
        return self.path

    @cached_property
    def frames(self) -> Frames:
        if (seconds := frame_names.seconds(self.names)) is not None:
            return Frames(Clock.of(seconds, in_seconds=True), self.sampling)
        clock = Clock.of(frame_names.counters(self.names), in_seconds=False, rate=self.rate or self.fps)
        return Frames(clock, self.sampling)

    @property
    def files(self) -> Sequence[Path]:
        return [self.folder / self.names[ref.frame] for ref in self.frames.refs()]

    def stamp(self) -> str:
        return sha256(f"{super().stamp()} {self.rate}")[:16]

    def _scan(self, every_frame: bool) -> Timeline:
        frames, sizes, faults = self.frames, dict[int, tuple[int, int]](), dict[int, F2FError]()
        wanted = set(range(len(self.names))) if every_frame else set[int]()
        while unseen := (wanted | {ref.frame for ref in frames.refs()}) - sizes.keys() - faults.keys():
            for frame in sorted(unseen):
                try:
                    sizes[frame] = _checked_size(self.folder / self.names[frame])
                except _UnreadableError as error:
                    faults[frame] = error
            frames = replace(frames, damaged=set(faults))  # their neighbours take their place
        if not sizes:
            raise faults[min(faults)]
        timeline = Timeline.of(frames, pictures.usual_size(sizes), self.names)
        return pictures.with_pictures(timeline, sizes, self._levels(timeline.refs), names=self.names)

    def _levels(self, refs: Sequence[FrameRef]) -> tuple[float, float] | None:
        with _opened(self.folder / self.names[refs[0].frame]) as first:
            if not (first.mode.startswith(("I", "F")) or _has_deep_colour(first)):
                return None
        sampled = refs[:: len(refs) // _SAMPLED_FOR_LEVELS + 1]
        return pictures.levels_of([_values(self.folder / self.names[ref.frame]) for ref in sampled])

    def _read(self, refs: Sequence[FrameRef], timeline: Timeline) -> Iterator[np.ndarray]:
        return (read_image(self.folder / self.names[ref.frame], timeline.levels) for ref in refs)
