"""Which frame of a clip each forecast is for."""

from dataclasses import dataclass

import numpy as np

from f2f.pipeline.sources.timeline import Timeline

_NEAR_ENOUGH = 0.05
"""A horizon is moved by up to this share, if it then falls on a frame."""


@dataclass(frozen=True)
class Horizon:
    steps: float
    """In units of the time between the clip's picked frames."""
    seconds: float | None
    frames: int
    """To the nearest frame of the source."""

    @classmethod
    def of(cls, steps: int, step_seconds: float | None, timeline: Timeline) -> "Horizon":
        """`steps` steps of the run's time, whatever the clip's rate. Where either has no time, frames are counted."""
        frames: float = steps * timeline.step
        if step_seconds and timeline.step_seconds:
            frames *= step_seconds / timeline.step_seconds
            frames = round(frames) if abs(round(frames) - frames) <= _NEAR_ENOUGH * frames else frames
        seconds = timeline.step_seconds and round(frames / timeline.step * timeline.step_seconds, 3)
        return cls(frames / timeline.step, seconds, max(round(frames), 1))

    def targets(self, timeline: Timeline) -> list[int]:
        """For each picked frame, the index of the one that lies this far after it. They rise."""
        picked = [ref.frame for ref in timeline.refs]
        ahead = self.frames / timeline.step
        beyond = picked[-1] + timeline.step * np.arange(1, int(ahead) + 2)
        frames, order = np.concatenate([picked, beyond]), np.arange(len(picked))
        nearest = np.interp(order + ahead, np.arange(len(frames)), frames).round().astype(int)
        return (np.maximum.accumulate(np.maximum(nearest, frames[order] + 1) - order) + order).tolist()
