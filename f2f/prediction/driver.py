"""`predict`: a video in, future masks and a picture of them out."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.pipeline.sources.discovery import PathLike, find_sources
from f2f.pipeline.sources.source import Source, Timeline
from f2f.prediction.backlog import Backlog, backlog
from f2f.prediction.coco import coco_writer
from f2f.prediction.drawing import captioned, tinted, video_writer
from f2f.prediction.forecaster import Forecaster, digest, horizon_steps
from f2f.prediction.stream import Window
from f2f.prediction.tracks import Tracker
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder
from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.run import Run

_UNTIMED_RATE = 6
_LINKED_FRAMES = 9


@dataclass(frozen=True)
class PredictReport:
    masks: str
    video: str
    horizon: str
    horizon_seconds: float | None
    """None for a folder of frames, which has no rate."""
    frames: int
    frames_past_end: int
    instances: int


@dataclass(frozen=True)
class _Forecast:
    frame: int
    last_seen: int
    instances: Instances
    backdrop: np.ndarray
    """The frame that really came or, past the end, the last one."""


def predict(
    run: PathLike, video: PathLike, out: PathLike, *, horizon: str = "mid", head: PathLike | None = None
) -> PredictReport:
    """Forecast from every window of a video, and write `forecast.json` and `forecast.mp4` into the folder `out`."""
    steps, trained, folder = horizon_steps(horizon), Run.open(run), Path(out).expanduser().absolute()
    sources, _ = find_sources(video, "val", trained.header.manifest.sampling)
    if len(sources) > 1:
        raise F2FError(f"{video} holds {len(sources)} clips. Pass one video file, or one folder of frames.")
    source, masks, drawn = sources[0], folder / "forecast.json", folder / "forecast.mp4"
    if drawn.resolve() == source.path.resolve() or folder.resolve() == source.path.resolve():
        raise F2FError(f"The forecast would be written over or into {source.path}. Pass another --out.")
    try:
        timeline, content = source.scan(), source.content()
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    forecaster = Forecaster(trained, head=head)
    seconds = timeline.step_seconds and round(steps * timeline.step_seconds, 3)
    ahead = f"{seconds:.2f} s" if seconds else f"{steps * timeline.step} frames"
    info = {"description": "Forecast by f2f", "clip": source.name, "horizon": horizon, "horizon_seconds": seconds}

    total, past_end, instances = len(timeline.picks) - INPUT_FRAMES + 1, 0, 0
    with (
        backlog(Folder(folder), f"{digest(trained, head)} {content} {steps}") as made,
        coco_writer(masks, info, forecaster.classes) as add_masks,
        video_writer(drawn, 1 / timeline.step_seconds if timeline.step_seconds else _UNTIMED_RATE) as add_picture,
        progress("Forecasting", total) as advance,
    ):
        for item in _tracked(_forecasts(forecaster, source, timeline, steps, made)):
            beyond = item.frame >= timeline.source_frames
            image = {"id": item.frame, "frame": item.frame, "last_seen_frame": item.last_seen, "past_end": beyond}
            add_masks(image | {"file_name": f"{source.name}/{item.frame:06d}"}, item.instances)
            caption = f"Frame {item.frame}, forecast {ahead} earlier" + (
                ": past the end of the video" if beyond else ""
            )
            add_picture(captioned(tinted(item.backdrop // 2 if beyond else item.backdrop, item.instances), caption))
            past_end, instances = past_end + beyond, instances + len(item.instances)
            advance(1)
    return PredictReport(str(masks), str(drawn), horizon, seconds, total, past_end, instances)


def _forecasts(
    forecaster: Forecaster, source: Source, timeline: Timeline, steps: int, made: Backlog
) -> Iterator[_Forecast]:
    """Each forecast waits in a queue until the frame that it is for has come."""
    window: Window | None = None
    known = made.count
    waiting: deque[tuple[int, int, Instances]] = deque()
    try:
        frames = prefetched(source.read(timeline.picks, timeline.source_size))
        for position, (pick, pixels) in enumerate(zip(timeline.picks, frames)):
            if waiting and waiting[0][0] == position:
                yield _Forecast(pick.frame, *waiting.popleft()[1:], pixels)
            if position >= known:  # the first forecast that is missing begins at this frame
                window = Window.after(window, forecaster, pixels, position)
            if 0 <= position - (INPUT_FRAMES - 1) < known:
                waiting.append((position + steps, pick.frame, made.recall()))
            for found in window.forecasts(forecaster, steps, steps) if window else ():
                made.add(found)
                waiting.append((position + steps, pick.frame, found))
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    for position, last_seen, instances in waiting:
        frame = timeline.picks[-1].frame + (position - len(timeline.picks) + 1) * timeline.step
        yield _Forecast(frame, last_seen, instances, pixels)


def _tracked(forecasts: Iterator[_Forecast]) -> Iterator[_Forecast]:
    """Paths are chosen over a few frames at a time, and each stretch carries on the ids of the one before."""
    tracker = Tracker()
    while stretch := list(islice(forecasts, _LINKED_FRAMES)):
        for item, instances in zip(stretch, tracker.extend([item.instances for item in stretch])):
            yield replace(item, instances=instances)
