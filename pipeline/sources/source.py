"""What every kind of clip offers: its identity, the frames chosen from it, and their pixels."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from f2f.core.errors import F2FError
from f2f.core.files import file_sha256
from f2f.core.records import sha256
from f2f.core.windows import INPUT_FRAMES
from f2f.pipeline.sources.cuts import CutDetector
from f2f.pipeline.sources.pictures import fitted
from f2f.pipeline.sources.timeline import FrameRef, Timeline
from f2f.storage.records import Sampling


@dataclass(frozen=True)
class Source(ABC):
    name: str
    path: Path
    sampling: Sampling
    fps: float | None = field(default=None, kw_only=True)
    """The frame rate to take, if it does not say its own."""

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
    def _scan(self, every_frame: bool) -> Timeline: ...

    @abstractmethod
    def _read(self, refs: Sequence[FrameRef], timeline: Timeline) -> Iterator[np.ndarray]: ...

    def scan(self, every_frame: bool = False) -> Timeline:
        """Count the frames and choose among them. A clip too short for one window is refused.

        With `every_frame`, those between the chosen ones will be read too, so their damage must be known.
        """
        with self._explained():
            timeline = self._scan(every_frame)
        if len(timeline.refs) < INPUT_FRAMES:
            raise self.too_short(timeline, INPUT_FRAMES)
        return timeline

    def too_short(self, timeline: Timeline, needed: int) -> F2FError:
        if timeline.breaks or timeline.damaged:
            return F2FError(f"Only {len(timeline.refs)} frames a step apart are left. {' '.join(timeline.notes)}")
        return F2FError(
            f"It is too short: {timeline.source_frames} frames, and a window of {needed} frames {timeline.step} apart "
            f"takes {(needed - 1) * timeline.step + 1}. Use a longer clip or a smaller --frame-step."
        )

    def read(self, refs: Sequence[FrameRef], timeline: Timeline) -> Iterator[np.ndarray]:
        """The picked frames, in order, as RGB uint8 of the timeline's source size."""
        with self._explained():
            yield from (fitted(frame, timeline.source_size) for frame in self._read(refs, timeline))

    def shots(self, refs: Sequence[FrameRef], timeline: Timeline) -> Iterator[tuple[np.ndarray, bool]]:
        """The same frames, each with whether a scene cut or a long gap lies before it. A benchmark's have neither."""
        cuts = CutDetector()
        for frame, after_gap in zip(self.read(refs, timeline), timeline.after_gaps(refs)):
            yield frame, self.annotated is None and (cuts.starts_shot(frame) or after_gap)

    @property
    def place(self) -> str:
        return sha256(str(self.path))[:16]

    def stamp(self) -> str:
        """Changes whenever a file may have, without reading any."""
        with self._explained():
            return sha256(str([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, self.files)]))[:16]

    def content(self) -> str:
        with self._explained():
            return sha256(b"".join(map(file_sha256, self.files)))[:32]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise F2FError(f"It cannot be read ({error}). Check the file and its permissions.") from error
