"""Forecasting live: frames come one at a time, at any rate, with their timestamps."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from f2f.pipeline.detector.instances import Instances
from f2f.prediction.forecaster import Forecaster, Links, Observation, check_frames, check_steps
from f2f.prediction.tracks import Tracker
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import Sampling

_UNEVEN = 2.5
"""A gap this many times as long or as short as the one before it is a break in the video."""


@dataclass(frozen=True)
class Forecast:
    time: float
    """The moment that it is for, on the clock of the frames' timestamps."""
    step: int
    instances: Instances


class Window(NamedTuple):
    """Up to four frames a step apart, oldest first, and the links between them."""

    times: tuple[float, ...]
    frames: tuple[Observation, ...]
    links: tuple[Links, ...]

    @classmethod
    def after(cls, before: Window | None, forecaster: Forecaster, frame: np.ndarray, time: float) -> Window:
        seen, gaps = forecaster.observe(frame), np.diff([*(before.times if before else ()), time])
        if not before or max(gaps) > _UNEVEN * min(gaps):
            return cls((time,), (seen,), ())
        link, kept = forecaster.link(seen, before.frames[-1]), 1 - INPUT_FRAMES
        return cls((*before.times[kept:], time), (*before.frames[kept:], seen), (*before.links, link)[kept:])

    def forecasts(self, forecaster: Forecaster, steps: int, first: int) -> list[Instances]:
        """Steps `first` to `steps`; none until the window is full."""
        if len(self.frames) < INPUT_FRAMES:
            return []
        return [forecaster.instances(future) for future in forecaster.rollout(self.frames, steps, first, self.links)]


class Stream:
    """Each frame's features and motion are computed once, and forgotten when no window can need them."""

    def __init__(
        self, forecaster: Forecaster, steps: int, step_seconds: float | None, every_step: bool, every_frame: bool
    ) -> None:
        check_steps(steps)
        step = step_seconds if step_seconds is not None else forecaster.sampling.step_seconds or Sampling().step_seconds
        if not step or not 0 < step < math.inf:
            raise F2FError(f"step_seconds must be above 0, not {step}.")
        self._forecaster, self._steps, self._step, self._every_frame = forecaster, steps, step, every_frame
        self._first = 1 if every_step else steps
        self._windows: deque[Window] = deque()
        self._tracker, self._now, self._forecast_at = Tracker(), -math.inf, -math.inf

    def push(self, frame: np.ndarray, time: float) -> list[Forecast]:
        """Take an RGB uint8 frame and its time in seconds. The list is empty while there is nothing new to forecast."""
        frame = np.asarray(frame)
        check_frames([frame], 1)
        if not self._now < time < math.inf:
            raise F2FError(
                f"Timestamps must rise, and {time} came after {self._now}. Start a new stream for a new video."
            )
        slack, self._now = (time - self._now) / 2, time
        if self._windows and self._windows[-1].frames[-1].source_size != frame.shape[:2]:
            self._windows.clear()
        # The newest window that is old enough to go on from is the nearest to a step ago.
        ripe = [window for window in self._windows if time - window.times[-1] + slack >= self._step]
        if self._windows and not ripe and not self._every_frame:
            return []
        window = Window.after(ripe[-1] if ripe else None, self._forecaster, frame, time)
        for _ in ripe[:-1] if self._every_frame else ripe:
            self._windows.popleft()
        self._windows.append(window)
        if not (futures := window.forecasts(self._forecaster, self._steps, self._first)):
            return []
        step = (time - window.times[0]) / (INPUT_FRAMES - 1)
        gap, self._forecast_at = min((time - self._forecast_at) / step, INPUT_FRAMES), time
        tracked = self._tracker.extend(futures, gap, anchor=0)
        return [Forecast(time + number * step, number, found) for number, found in enumerate(tracked, self._first)]
