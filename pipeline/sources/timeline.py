"""When a clip's frames were taken, and which of them lie a step apart. Every kind of source decides that here."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from f2f.pipeline.sources.sizes import network_size
from f2f.storage.records import Sampling

_UNTIMED_STEP = 3
_LONG_GAP = 1.75
"""In steps. Frames that lie further apart are in different shots."""


class FrameRef(NamedTuple):
    """A chosen frame: its index in the source and, in a video that can seek, its timestamp."""

    frame: int
    pts: int | None = None


def step_frames(sampling: Sampling, rate: float | None) -> int:
    """The whole number of frames nearest the sampling's step, at `rate` frames a second."""
    if rate and sampling.step_seconds:
        return max(round(sampling.step_seconds * rate), 1)
    return sampling.frame_step or _UNTIMED_STEP


@dataclass(frozen=True, eq=False)
class Clock:
    """The times of all a source's frames, in units of its usual time between two."""

    ticks: np.ndarray
    rate: float | None
    """Frames a second, if that is known."""
    counted: bool = False
    """Whether the ticks are the frames' own numbers, in which a missing frame leaves a hole."""

    @classmethod
    def steady(cls, frames: int, rate: float | None) -> Clock:
        return cls(np.arange(frames, dtype=float), rate)

    @classmethod
    def of(cls, times: np.ndarray, *, in_seconds: bool, rate: float | None = None) -> Clock:
        """From times that rise. The mean of the usual gaps undoes their rounding to a container's clock."""
        gaps = np.diff(times)
        if not len(gaps):
            return cls.steady(len(times), rate)
        usual = gaps[gaps < 1.5 * np.median(gaps)].mean()
        rate = float(1 / usual) if in_seconds else rate
        return (
            cls.steady(len(times), rate)
            if gaps.max() < 1.25 * gaps.min()
            else cls((times - times[0]) / usual, rate, not in_seconds)
        )


@dataclass(frozen=True, eq=False)
class Frames:
    """The frames of a source that can be used, and how to choose among them."""

    clock: Clock
    sampling: Sampling
    damaged: Collection[int] = ()
    stamps: Sequence[int] | None = None
    """Timestamps that find each frame again after a seek."""
    through: int | None = None
    """A frame that the chosen ones must include, if not the first."""

    @property
    def step(self) -> int:
        return step_frames(self.sampling, self.clock.rate)

    def ref(self, frame: int) -> FrameRef:
        return FrameRef(frame, self.stamps[frame] if self.stamps else None)

    def runs(self) -> list[np.ndarray]:
        """The indices of the good frames, split at each long gap."""
        good = np.delete(np.arange(len(self.clock.ticks)), sorted(self.damaged))
        gaps = np.flatnonzero(np.diff(self.clock.ticks[good]) > _LONG_GAP * self.step)
        return np.split(good, gaps + 1) if len(good) else []

    def spaced(self, run: np.ndarray, through: int | None = None) -> list[FrameRef]:
        """The run's frames nearest each multiple of the step, counted from its start or from the frame `through`."""
        by_time = self.sampling.step_seconds or self.clock.counted
        times = self.clock.ticks[run] if by_time else run.astype(float)
        origin = times[0 if through is None else min(int(run.searchsorted(through)), len(run) - 1)]
        first, last = np.ceil((times[0] - 0.5 - origin) / self.step), np.floor((times[-1] + 0.5 - origin) / self.step)
        wanted = origin + self.step * np.arange(first, last + 1)
        return [
            self.ref(frame) for frame in np.unique(run[((times[:-1] + times[1:]) / 2).searchsorted(wanted)]).tolist()
        ]

    def refs(self) -> list[FrameRef]:
        return [ref for run in self.runs() for ref in self.spaced(run, self.through)]

    def sequences(self, targets: Collection[int]) -> Iterator[tuple[list[FrameRef], list[int]]]:
        """Frames a step apart that pass through all the good targets, each with the positions of those it is for."""
        for run in self.runs():
            left = {frame for frame in run.tolist() if frame in targets}
            while left:
                refs = self.spaced(run, max(left))
                positions = [at for at, ref in enumerate(refs) if ref.frame in left]
                left -= {refs[at].frame for at in positions}
                yield refs, positions


@dataclass(frozen=True)
class Timeline:
    """What a scan finds. Sizes are (height, width), upright and in square pixels."""

    refs: tuple[FrameRef, ...]
    source_frames: int
    source_size: tuple[int, int]
    size: tuple[int, int]
    """At which the backbone sees the frames."""
    step: int
    step_seconds: float | None
    random_access: bool = True
    breaks: tuple[int, ...] = ()
    """The frames that follow a long gap."""
    damaged: tuple[int, ...] = ()
    levels: tuple[float, float] | None = None
    """In frames of more than eight bits, the values that stand for black and for white."""
    reading: str | None = None
    """What is done to its pictures beyond decoding them. A stored clip that was read otherwise is out of date."""
    notes: tuple[str, ...] = ()
    """What the user should know about how it was read."""
    frames: Frames | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, frames: Frames, source_size: tuple[int, int], names: Sequence[str] = ()) -> Timeline:
        """`names` are the frames' files, if they have any."""
        runs, rate = frames.runs(), frames.clock.rate
        breaks, damaged = tuple(int(run[0]) for run in runs[1:]), tuple(sorted(frames.damaged))
        notes = [f"Left out as damaged: {places(damaged, names)}."] if damaged else []
        notes += [f"It is split at a long gap before {places(breaks, names)}."] if breaks else []
        return cls(
            refs=tuple(frames.refs()),
            source_frames=len(frames.clock.ticks),
            source_size=source_size,
            size=network_size(source_size, frames.sampling),
            step=frames.step,
            step_seconds=round(frames.step / rate, 4) if rate else None,
            breaks=breaks,
            damaged=damaged,
            notes=tuple(notes),
            frames=frames,
        )

    def outline(self) -> Timeline:
        """Without what grows with the clip, for sending with each of its parts."""
        return replace(self, refs=(), frames=None, notes=())

    def after_gaps(self, refs: Sequence[FrameRef]) -> list[bool]:
        """For each, whether a long gap lies between it and the one before."""
        runs = [bisect_right(self.breaks, ref.frame) for ref in refs]
        return [False, *(before != after for before, after in pairwise(runs))]


def places(frames: Sequence[int], names: Sequence[str] = ()) -> str:
    """The first few frames, in words."""
    shown = ", ".join(names[frame] if names else f"frame {frame}" for frame in frames[:10])
    return shown + (f" and {len(frames) - 10} more" if len(frames) > 10 else "")
