"""What every kind of clip offers: its identity, the frames chosen from it, and their pixels."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import Sampling, sha256

_UNTIMED_STEP = 3


class Pick(NamedTuple):
    """A chosen frame: its index in the source and, in a video that can seek, its timestamp."""

    frame: int
    pts: int | None = None


@dataclass(frozen=True)
class Timeline:
    """What a scan finds. Sizes are (height, width), upright and in square pixels."""

    picks: tuple[Pick, ...]
    source_frames: int
    source_size: tuple[int, int]
    size: tuple[int, int]
    """At which the backbone sees the frames."""
    step: int
    step_seconds: float | None
    random_access: bool = True


@dataclass(frozen=True)
class Source(ABC):
    name: str
    path: Path
    sampling: Sampling

    @property
    @abstractmethod
    def files(self) -> Sequence[Path]:
        """The files that the chosen frames come from."""

    @property
    def annotated(self) -> int | None:
        """The one frame to score, where a benchmark's protocol names one."""
        return None

    def extended(self, steps: int) -> Source:
        """The clip with `steps` steps of history before its annotated frame, where there is such a thing to be had."""
        return self

    @abstractmethod
    def _scan(self) -> Timeline: ...

    @abstractmethod
    def _read(self, picks: Sequence[Pick]) -> Iterator[np.ndarray]: ...

    def scan(self) -> Timeline:
        """Count the frames and choose among them. A clip too short for one window is refused."""
        with self._explained():
            timeline = self._scan()
        if len(timeline.picks) < INPUT_FRAMES:
            raise self.too_short(timeline, INPUT_FRAMES)
        return timeline

    def too_short(self, timeline: Timeline, needed: int) -> F2FError:
        return F2FError(
            f"It is too short: {timeline.source_frames} frames, and a window of {needed} frames {timeline.step} apart "
            f"takes {(needed - 1) * timeline.step + 1}. Use a longer clip or a smaller --frame-step."
        )

    def read(self, picks: Sequence[Pick], source_size: tuple[int, int]) -> Iterator[np.ndarray]:
        """The picked frames, in order, as RGB uint8 (height, width, 3)."""
        with self._explained():
            for pick, frame in zip(picks, self._read(picks), strict=True):
                if frame.shape[:2] != source_size:
                    raise F2FError(
                        f"Frame {pick.frame} is {frame.shape[1]}x{frame.shape[0]}, but the clip starts at "
                        f"{source_size[1]}x{source_size[0]}. Split it where the size changes."
                    )
                yield frame

    @property
    def place(self) -> str:
        return sha256(str(self.path))[:16]

    def stamp(self) -> str:
        """Changes whenever a file may have, without reading any."""
        with self._explained():
            return sha256(str([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, self.files)]))[:16]

    def content(self) -> str:
        digests = []
        for path in self.files:
            with self._explained(), path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return sha256(b"".join(digests))[:32]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise F2FError(f"It cannot be read ({error}). Check the file and its permissions.") from error


def step_frames(sampling: Sampling, rate: float | None) -> int:
    """The whole number of frames nearest the sampling's step, at `rate` frames a second."""
    if rate and sampling.step_seconds:
        return max(round(sampling.step_seconds * rate), 1)
    return sampling.frame_step or _UNTIMED_STEP
