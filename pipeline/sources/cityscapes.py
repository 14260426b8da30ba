"""Cityscapes' layout: `leftImg8bit_sequence/SPLIT/CITY/CITY_SEQ_FRAME_leftImg8bit.png`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from f2f.core.errors import F2FError
from f2f.pipeline.sources.stills import Stills
from f2f.pipeline.sources.timeline import Clock, Frames, Timeline
from f2f.storage.records import Sampling

SEQUENCES = "leftImg8bit_sequence"
ANNOTATED = 19
"""The frame of each sequence that has labels."""
LENGTH = 30
RATE = 17.0

_FRAME = re.compile(r"([^.].*_[0-9]+)_([0-9]+)_leftImg8bit\.png")
_PACKAGES = (SEQUENCES, "leftImg8bit", "gtFine")


@dataclass(frozen=True)
class CityscapesSequence(Stills):
    """Frames 0 to 19 of a sequence. `path` is its annotated frame, and the others are chosen backwards from it."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def annotated(self) -> int:
        return len(self.names) - 1

    @cached_property
    def frames(self) -> Frames:
        return Frames(Clock.steady(len(self.names), RATE), self.sampling, through=self.annotated)

    def _scan(self, every_frame: bool) -> Timeline:
        """A benchmark's frames have no stand-ins."""
        timeline = super()._scan(every_frame=False)
        if timeline.damaged:
            raise F2FError(f"{self.names[timeline.damaged[0]]} is missing or damaged. Unpack {SEQUENCES} again.")
        return timeline

    def extended(self, steps: int) -> CityscapesSequence:
        """With the frames of `steps` steps before the annotated one, if the drive has them. Frankfurt's may."""
        drive, last = self.path.name.split("_leftImg8bit")[0].rsplit("_", 1)
        names = _names(drive, range(int(last) - steps * self.frames.step, int(last) + 1))
        longer = replace(self, names=names)
        return longer if len(names) > len(self.names) and all(file.exists() for file in longer.files) else self


def find_root(path: Path) -> Path | None:
    """The Cityscapes root, if `path` is one, or is a package's, a split's or a city's folder in one."""
    if "demoVideo" in path.parts[-2:]:  # those are plain folders of frames
        return None
    if any((path / name).is_dir() for name in _PACKAGES):
        return path
    return next((folder.parent for folder in [path, *path.parents][:3] if folder.name in _PACKAGES), None)


def sequences(root: Path, path: Path, split: str, sampling: Sampling) -> Iterator[CityscapesSequence]:
    """The sequences of the split or the city that `path` names, or else those of `split`."""
    below = path.relative_to(root).parts[1:] or (split,)
    if not (root / SEQUENCES).is_dir():
        raise F2FError(
            f"{path} looks like Cityscapes, but has no {SEQUENCES} folder: one frame of each sequence is not video. "
            f"Unpack {SEQUENCES}_trainvaltest.zip into the Cityscapes root, and pass that root."
        )
    folder = root.joinpath(SEQUENCES, *below)
    if not folder.is_dir():
        there = ", ".join(sorted(child.name for child in (root / SEQUENCES).iterdir() if child.is_dir()))
        raise F2FError(f"{root / SEQUENCES} has no {'/'.join(below)!r}. Pass --split with one of: {there}.")
    for city in [folder] if len(below) == 2 else sorted(child for child in folder.iterdir() if child.is_dir()):
        frames = _frames(city)
        annotated = _frames(root / "leftImg8bit" / city.parent.name / city.name).keys() & frames.keys()
        for drive, last in sorted(annotated or _annotated_by_count(frames)):
            numbers = range(last - ANNOTATED, last + 1)
            names = tuple(frames.get((drive, n), usual) for n, usual in zip(numbers, _names(drive, numbers)))
            yield CityscapesSequence(f"{city.name}/{drive}_{last:06d}", city / names[-1], sampling, names)


def _names(drive: str, numbers: range) -> tuple[str, ...]:
    return tuple(f"{drive}_{number:06d}_leftImg8bit.png" for number in numbers)


def _frames(city: Path) -> dict[tuple[str, int], str]:
    matches = (_FRAME.fullmatch(path.name) for path in city.glob("*.png"))
    return {(match[1], int(match[2])): match[0] for match in matches if match}


def _annotated_by_count(frames: dict[tuple[str, int], str]) -> Iterator[tuple[str, int]]:
    """Without the annotated images to say where sequences lie. Frankfurt's share a SEQ number and may touch."""
    start = ("", 0)
    for drive, number in sorted(frames):
        if drive != start[0] or number >= start[1] + LENGTH:
            start = drive, number
            yield drive, number + ANNOTATED
