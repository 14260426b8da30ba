"""`predict`: a video in, future masks and a picture of them out."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.pipeline.sources.discovery import PathLike, find_sources, note, tell
from f2f.pipeline.sources.sizes import size_of
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import Timeline
from f2f.prediction import backlog
from f2f.prediction.coco import coco_writer
from f2f.prediction.drawing import captioned, tinted, video_writer
from f2f.prediction.forecaster import Forecaster, digest, horizon_steps
from f2f.prediction.results import results_in
from f2f.prediction.schedule import Horizon
from f2f.prediction.stream import Window
from f2f.prediction.tracks import LINKED_FRAMES, Tracker
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder
from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.run import Run

_MASKS, _VIDEO = "forecast.json", "forecast.mp4"
_UNTIMED_RATE = 6


@dataclass(frozen=True)
class PredictReport:
    masks: str
    video: str
    horizon: str
    horizon_seconds: float | None
    """None for a folder of frames, which has no rate."""
    frames: int
    frames_past_end: int
    frames_across_cuts: int
    """Those that have no forecast, since a scene cut lies in their window or between it and them."""
    instances: int
    run: str
    run_weights: str
    notes: dict[str, str]


@dataclass(frozen=True)
class _Forecast:
    frame: int
    last_seen: int
    instances: Instances | None
    """None across a scene cut."""
    backdrop: np.ndarray
    """The frame that really came or, past the end, the last one."""


def predict(
    run: PathLike,
    video: PathLike,
    out: PathLike,
    *,
    horizon: str = "mid",
    head: PathLike | None = None,
    fps: float | None = None,
    overwrite: bool = False,
) -> PredictReport:
    """Forecast from every window of a video, and write `forecast.json` and `forecast.mp4` into the folder `out`."""
    steps, trained, files = horizon_steps(horizon), Run.open(run), Folder(out)
    notes: dict[str, str] = {}
    sources, problems = find_sources(video, "val", trained.sampling, fps, notes)
    if len(sources) > 1:
        raise F2FError(f"{video} holds {len(sources)} clips. Pass one video file, or one folder of frames.")
    (source,), forecaster = sources, Forecaster(trained, head=head)
    if source.path.resolve() in ((files.path / _VIDEO).resolve(), files.path.resolve()):
        raise F2FError(f"The forecast would be written over or into {source.path}. Pass another --out.")
    try:
        timeline, content = source.scan(every_frame=True), source.content()
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    notes |= problems
    note(notes, source.path, timeline.notes)
    tell(notes)
    ahead = Horizon.of(steps, trained.sampling.step_seconds, timeline)
    info = {"description": "Forecast by f2f", "clip": source.name, "horizon": horizon, "horizon_seconds": ahead.seconds}

    total, past_end, across_cuts, instances = len(timeline.picks) - INPUT_FRAMES + 1, 0, 0, 0
    with results_in(files, "predict", trained, [content], overwrite) as results:
        results.claim([_MASKS, _VIDEO], backlog.FILE)
        with (
            backlog.backlog(files, f"{digest(trained, head)} {content} {ahead}") as made,
            results.writing(_MASKS) as masks,
            results.writing(_VIDEO) as drawn,
            coco_writer(masks, info | results.provenance, forecaster.classes) as add_masks,
            video_writer(drawn, 1 / timeline.step_seconds if timeline.step_seconds else _UNTIMED_RATE) as add_picture,
            progress("Forecasting", total) as advance,
        ):
            for item in _tracked(_forecasts(forecaster, source, timeline, ahead, made)):
                beyond = item.frame >= timeline.source_frames
                if item.instances is None:
                    across_cuts += 1
                else:
                    image = {"id": item.frame, "frame": item.frame, "last_seen_frame": item.last_seen}
                    add_masks(
                        image | {"past_end": beyond, "file_name": f"{source.name}/{item.frame:06d}"}, item.instances
                    )
                    past_end, instances = past_end + beyond, instances + len(item.instances)
                add_picture(_picture(item, ahead, beyond))
                advance(1)
    return PredictReport(
        masks=str(files.path / _MASKS),
        video=str(files.path / _VIDEO),
        horizon=horizon,
        horizon_seconds=ahead.seconds,
        frames=total - across_cuts,
        frames_past_end=past_end,
        frames_across_cuts=across_cuts,
        instances=instances,
        notes=notes,
        **results.provenance,
    )


def _forecasts(
    forecaster: Forecaster, source: Source, timeline: Timeline, ahead: Horizon, made: backlog.Backlog
) -> Iterator[_Forecast]:
    """Each forecast waits in a queue until the frame that it is for has come."""
    positions, targets = {pick.frame: at for at, pick in enumerate(timeline.picks)}, ahead.targets(timeline)
    shown = {frame for frame in targets[INPUT_FRAMES - 1 :] if frame < timeline.source_frames} - set(timeline.damaged)
    assert timeline.frames
    picks = [timeline.frames.pick(frame) for frame in sorted({*positions, *shown})]
    window: Window | None = None
    known, shot_length, waiting = made.count, 0, deque[tuple[int, int, Instances | None]]()
    try:
        for (frame, _), (pixels, starts_shot) in zip(picks, prefetched(source.shots(picks, timeline))):
            if starts_shot:
                window, shot_length, waiting = None, 0, deque((at, seen, None) for at, seen, _ in waiting)
            while waiting and waiting[0][0] <= frame:
                yield _Forecast(*waiting.popleft(), pixels)
            if (position := positions.get(frame)) is None:
                continue
            shot_length, number = shot_length + 1, position - (INPUT_FRAMES - 1)
            if position >= known:  # the first forecast that is missing begins at this frame
                window = Window.after(window, forecaster, pixels, position)
            if number >= known:
                assert window
                (found,) = window.forecasts(forecaster, [ahead.steps], 1) or [Instances(timeline.source_size, ())]
                made.add(found)
            elif number >= 0:
                found = made.recall()
            if number >= 0:
                waiting.append((targets[position], frame, found if shot_length >= INPUT_FRAMES else None))
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    yield from (_Forecast(*forecast, pixels) for forecast in waiting)


def _tracked(forecasts: Iterator[_Forecast]) -> Iterator[_Forecast]:
    """Paths are chosen over a few frames at a time. Each stretch carries on the ids of the one before, until a cut."""
    tracker = Tracker()
    for across_cut, group in groupby(forecasts, lambda item: item.instances is None):
        if across_cut:
            tracker.forget()
            yield from group
        while stretch := list(islice(group, LINKED_FRAMES)):
            tracked = tracker.extend([item.instances for item in stretch if item.instances is not None])
            yield from (replace(item, instances=instances) for item, instances in zip(stretch, tracked))


def _picture(item: _Forecast, ahead: Horizon, beyond: bool) -> np.ndarray:
    caption = "forecast " + (f"{ahead.seconds:.2f} s" if ahead.seconds else f"{ahead.frames} frames") + " earlier"
    if item.instances is None:
        caption = "no forecast across a scene cut"
    elif beyond:
        caption += ": past the end of the video"
    found = item.instances or Instances(size_of(item.backdrop), ())
    return captioned(tinted(item.backdrop // 2 if beyond else item.backdrop, found), f"Frame {item.frame}, {caption}")
