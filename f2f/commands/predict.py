"""`f2f predict`: a video in, future masks and a picture of them out."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from f2f.commands.options import Fps, HeadFile, HorizonName, Overwrite, OwnModel, RunFolder
from f2f.core.errors import F2FError
from f2f.core.files import Folder, PathLike
from f2f.core.resume import resume_log
from f2f.core.windows import INPUT_FRAMES

_UNFINISHED = ".unfinished-forecasts"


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

    def __str__(self) -> str:
        return (
            f"Forecast {self.frames} frames"
            + (f", {self.horizon_seconds:.2f} s ahead" if self.horizon_seconds else "")
            + f", {self.frames_past_end} of them past the end."
            + (f" {self.frames_across_cuts} more lie across scene cuts." if self.frames_across_cuts else "")
            + f"\nMasks: {self.masks}\nVideo: {self.video}"
        )


def predict(
    run: RunFolder,
    video: Annotated[PathLike, Argument(help="A video file or a folder of numbered frames.")],
    out: Annotated[PathLike, Option(help="The folder for forecast.json and forecast.mp4.")],
    *,
    horizon: HorizonName = "mid",
    head: HeadFile = None,
    model: OwnModel = None,
    fps: Fps = None,
    overwrite: Overwrite = False,
) -> PredictReport:
    """Write future masks as COCO JSON, and a video of them over the frames that then came.

    Example: f2f predict run street.mp4 --out forecast --horizon mid
    """
    from f2f.core.console import progress
    from f2f.inference.forecaster import Forecaster, digest, horizon_steps
    from f2f.inference.formats import FORMATS, MASKS, VIDEO, ClipInfo
    from f2f.inference.horizon import Horizon
    from f2f.inference.output_folder import results_in
    from f2f.inference.video import forecast_clip
    from f2f.pipeline.sources.discovery import find_sources, note, tell
    from f2f.trainer.run import Run

    steps, trained, files = horizon_steps(horizon), Run.open(run, model), Folder(out)
    notes: dict[str, str] = {}
    sources, problems = find_sources(video, "val", trained.sampling, fps, notes)
    if len(sources) > 1:
        raise F2FError(f"{video} holds {len(sources)} clips. Pass one video file, or one folder of frames.")
    (source,), forecaster = sources, Forecaster(trained, head=head)
    if source.path.resolve() in ((files.path / VIDEO).resolve(), files.path.resolve()):
        raise F2FError(f"The forecast would be written over or into {source.path}. Pass another --out.")
    try:
        timeline, content = source.scan(every_frame=True), source.content()
    except F2FError as error:
        raise F2FError(f"{source.path}: {error}") from error
    notes |= problems
    note(notes, source.path, timeline.notes)
    tell(notes)
    ahead = Horizon.of(steps, trained.sampling.step_seconds, timeline)
    total, past_end, across_cuts, instances = len(timeline.refs) - INPUT_FRAMES + 1, 0, 0, 0
    with results_in(files, "predict", trained, [content], overwrite) as results:
        results.claim(list(FORMATS), _UNFINISHED)
        provenance = {"horizon": horizon} | results.provenance
        clip = ClipInfo(source.name, timeline.step_seconds, ahead, forecaster.classes, provenance)
        with ExitStack() as stack:
            log = stack.enter_context(resume_log(files.path / _UNFINISHED))
            paths = [stack.enter_context(results.writing(name)) for name in FORMATS]
            writers = [stack.enter_context(write(path, clip)) for write, path in zip(FORMATS.values(), paths)]
            advance = stack.enter_context(progress("Forecasting", total))
            job = f"{digest(trained, head)} {content} {ahead}"
            for forecast in forecast_clip(forecaster, source, timeline, ahead, log, job):
                for add in writers:
                    add(forecast)
                if forecast.instances is None:
                    across_cuts += 1
                else:
                    past_end, instances = past_end + forecast.past_end, instances + len(forecast.instances)
                advance(1)
        files.delete(_UNFINISHED)
    return PredictReport(
        masks=str(files.path / MASKS),
        video=str(files.path / VIDEO),
        horizon=horizon,
        horizon_seconds=ahead.seconds,
        frames=total - across_cuts,
        frames_past_end=past_end,
        frames_across_cuts=across_cuts,
        instances=instances,
        notes=notes,
        **results.provenance,
    )
