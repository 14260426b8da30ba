"""Forecasting from every window of a clip, in order, with tracks."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby, islice

import numpy as np

from f2f.core.errors import F2FError
from f2f.core.instances import Instances
from f2f.core.prefetch import prefetched
from f2f.core.resume import ResumeLog
from f2f.core.windows import INPUT_FRAMES
from f2f.inference.forecaster import Forecaster
from f2f.inference.horizon import Horizon
from f2f.inference.stream import Window
from f2f.inference.tracking import LINKED_FRAMES, Tracker
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import Timeline


@dataclass(frozen=True)
class ForecastFrame:
    frame: int
    """Its index in the source."""
    last_seen: int
    instances: Instances | None
    """None across a scene cut."""
    backdrop: np.ndarray
    """The frame that really came or, past the end, the last one."""
    past_end: bool


def forecast_clip(
    forecaster: Forecaster, source: Source, timeline: Timeline, ahead: Horizon, log: ResumeLog, job: str
) -> Iterator[ForecastFrame]:
    """Those that `log` holds for the same `job` are not computed again, and the others are added to it."""
    return _tracked(_forecasts(forecaster, source, timeline, ahead, log, job))


def _forecasts(
    forecaster: Forecaster, source: Source, timeline: Timeline, ahead: Horizon, log: ResumeLog, job: str
) -> Iterator[ForecastFrame]:
    """Each forecast waits in a queue until the frame that it is for has come."""
    positions, targets = {ref.frame: at for at, ref in enumerate(timeline.refs)}, ahead.targets(timeline)
    shown = {frame for frame in targets[INPUT_FRAMES - 1 :] if frame < timeline.source_frames} - set(timeline.damaged)
    assert timeline.frames
    refs = [timeline.frames.ref(frame) for frame in sorted({*positions, *shown})]
    window: Window | None = None
    known = next(number for number in count() if f"{job} {number}" not in log)
    shot_length, waiting = 0, deque[tuple[int, int, Instances | None]]()
    try:
        for (frame, _), (pixels, starts_shot) in zip(refs, prefetched(source.shots(refs, timeline))):
            if starts_shot:
                window, shot_length, waiting = None, 0, deque((at, seen, None) for at, seen, _ in waiting)
            while waiting and waiting[0][0] <= frame:
                yield ForecastFrame(*waiting.popleft(), pixels, past_end=False)
            if (position := positions.get(frame)) is None:
                continue
            shot_length, number = shot_length + 1, position - (INPUT_FRAMES - 1)
            if position >= known:  # the first forecast that is missing begins at this frame
                window = Window.after(window, forecaster, pixels, position)
            if number >= known:
                assert window
                (found,) = window.forecasts(forecaster, [ahead.steps], 1) or [Instances(timeline.source_size, ())]
                log[f"{job} {number}"] = json.dumps(found.to_json()).encode()
            elif number >= 0:
                found = Instances.from_json(json.loads(log[f"{job} {number}"]))
            if number >= 0:
                waiting.append((targets[position], frame, found if shot_length >= INPUT_FRAMES else None))
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    yield from (ForecastFrame(*forecast, pixels, forecast[0] >= timeline.source_frames) for forecast in waiting)


def _tracked(forecasts: Iterator[ForecastFrame]) -> Iterator[ForecastFrame]:
    """Paths are chosen over a few frames at a time. Each span carries on the ids of the one before, until a cut."""
    tracker = Tracker()
    for across_cut, group in groupby(forecasts, lambda item: item.instances is None):
        if across_cut:
            tracker.forget()
            yield from group
        while span := list(islice(group, LINKED_FRAMES)):
            tracked = tracker.extend([item.instances for item in span if item.instances is not None])
            yield from (replace(item, instances=instances) for item, instances in zip(span, tracked))
