"""Forecasting live: frames come one at a time, at any rate, with their timestamps."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from f2f.core.errors import F2FError
from f2f.core.instances import Instances
from f2f.core.windows import INPUT_FRAMES
from f2f.inference.forecaster import Forecaster, Motion, Observation, check_frames, steps_up_to
from f2f.inference.tracking import Tracker
from f2f.pipeline.sources.cuts import CutDetector
from f2f.storage.records import Sampling

_UNEVEN = 2.5
"""A gap this many times as long or as short as the one before it is a break in the video."""
_LONGEST_PAUSE = 3
"""Tracks end when there has been no forecast for this many windows' time."""


@dataclass(frozen=True)
class Forecast:
    time: float
    """The moment that it is for, on the clock of the frames' timestamps."""
    step: float
    instances: Instances


class Window(NamedTuple):
    """Up to four frames a step apart, oldest first, and the motion between them."""

    times: tuple[float, ...]
    frames: tuple[Observation, ...]
    motions: tuple[Motion, ...]

    @classmethod
    def after(cls, before: Window | None, forecaster: Forecaster, frame: np.ndarray, time: float) -> Window:
        seen, gaps = forecaster.observe(frame), np.diff([*(before.times if before else ()), time])
        if not before or max(gaps) > _UNEVEN * min(gaps):
            return cls((time,), (seen,), ())
        motion, kept = forecaster.motion(seen, before.frames[-1]), 1 - INPUT_FRAMES
        return cls((*before.times[kept:], time), (*before.frames[kept:], seen), (*before.motions, motion)[kept:])

    def forecasts(self, forecaster: Forecaster, steps: Sequence[float], step_time: float) -> list[Instances]:
        """That many times `step_time` ahead, however far apart its own frames are; none until it is full."""
        if len(self.frames) < INPUT_FRAMES:
            return []
        scale = round(step_time * (INPUT_FRAMES - 1) / (self.times[-1] - self.times[0]), 3) or 1e-3
        futures = forecaster.rollout(self.frames, [scale * step for step in steps], self.motions)
        return [_rescaled(forecaster.instances(future), scale) for future in futures]


class Stream:
    """Each frame's features and motion are computed once, and forgotten when no window can need them."""

    def __init__(
        self, forecaster: Forecaster, steps: float, step_seconds: float | None, every_step: bool, every_frame: bool
    ) -> None:
        self._steps = steps_up_to(steps)[0 if every_step else -1 :]
        step = step_seconds if step_seconds is not None else forecaster.sampling.step_seconds or Sampling().step_seconds
        if not isinstance(step, int | float | np.number) or not 0 < step < math.inf:
            raise F2FError(f"step_seconds must be a number above 0, not {step!r}.")
        self._forecaster, self._step, self._every_frame, self._cuts = (
            forecaster,
            float(step),
            every_frame,
            CutDetector(),
        )
        self._windows: deque[Window] = deque()
        self._tracker = Tracker()
        self._now = self._forecast_at = -math.inf

    def push(self, frame: np.ndarray, time: float) -> list[Forecast]:
        """Take an RGB uint8 frame and its time in seconds. The list is empty while there is nothing new to forecast."""
        frame = np.asarray(frame)
        check_frames([frame], 1)
        if time is None or not self._now < time < math.inf:
            raise F2FError(
                f"Timestamps must rise, and {time} came after {self._now}. Start a new stream for a new video."
            )
        slack, self._now = (time - self._now) / 2, time
        if self._windows and self._windows[-1].frames[-1].source_size != frame.shape[:2]:
            self._start_again()
        # The newest window that is old enough to go on from is the nearest to a step ago.
        ripe = [window for window in self._windows if time - window.times[-1] + slack >= self._step]
        if self._windows and not ripe and not self._every_frame:
            return []
        if self._cuts.starts_shot(frame):
            self._start_again()
            ripe = []
        window = Window.after(ripe[-1] if ripe else None, self._forecaster, frame, time)
        for _ in ripe[:-1] if self._every_frame else ripe:
            self._windows.popleft()
        self._windows.append(window)
        if not (futures := window.forecasts(self._forecaster, self._steps, self._step)):
            return []
        gap, self._forecast_at = (time - self._forecast_at) / self._step, time
        if gap * self._step > _LONGEST_PAUSE * (time - window.times[0]):
            self._tracker.forget()
        tracked = self._tracker.extend(futures, [gap, *np.diff(self._steps).tolist()], anchor=0)
        return [Forecast(time + step * self._step, step, found) for step, found in zip(self._steps, tracked)]

    def _start_again(self) -> None:
        self._windows.clear()
        self._tracker.forget()


def _rescaled(found: Instances, scale: float) -> Instances:
    """With velocities for a step that is `scale` times the time between the frames."""
    objects = (replace(item, velocity=(scale * item.velocity[0], scale * item.velocity[1])) for item in found)
    return Instances(found.size, tuple(objects))
