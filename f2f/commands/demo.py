"""`f2f demo`: the whole product, offline, on a world that it draws itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from rich.console import Group
from rich.text import Text
from typer import Option

from f2f.commands.evaluate import evaluate
from f2f.commands.extract import extract
from f2f.commands.finetune import finetune
from f2f.commands.predict import PredictReport, predict
from f2f.commands.train import train
from f2f.core.errors import F2FError
from f2f.core.files import Folder, PathLike
from f2f.core.resume import work_folder
from f2f.evaluation.report import EvaluationReport


@dataclass(frozen=True)
class DemoReport:
    folder: str
    evaluation: EvaluationReport
    forecast: PredictReport
    seconds: dict[str, float]
    """By stage."""

    def __rich__(self) -> Group:
        closing = f"The oracle is the detector on the real frames. All in {sum(self.seconds.values()):.0f} s."
        return Group(
            self.evaluation,
            Text(closing),
            Text(f"Watch the forecast: {self.forecast.video}", overflow="ignore", no_wrap=True),
        )


def demo(
    out: Annotated[PathLike | None, Option(help="The folder to work in. [default: out/demo-PRESET]")] = None,
    *,
    preset: Annotated[
        Literal["small", "large", "classes"], Option(help="small takes under five minutes, the others about ten.")
    ] = "small",
) -> DemoReport:
    """Draw a street world, then train a detector, extract, train, evaluate and predict on it, all offline.

    Example: f2f demo --out demo
    """
    from f2f.core.console import say
    from f2f.synthetic.dataset import write_video, write_world
    from f2f.synthetic.presets import PRESETS

    if preset not in PRESETS:
        raise F2FError(f"There is no preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    plan, files = PRESETS[preset], Folder(out or Path("out", f"demo-{preset}"))
    world, video, detector, store, run = (
        files.path / name for name in ("world", "street.mp4", "detector.safetensors", "store.zarr", "run")
    )
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str, message: str) -> Iterator[None]:
        say(f"[{len(seconds) + 1}/6] {message}")
        started = time.perf_counter()
        yield
        seconds[name] = round(time.perf_counter() - started, 1)

    with work_folder(files, "preset.txt", preset.encode(), f"something other than the {preset} demo"):
        with stage("world", f"Drawing a street world in {world}"):
            if not video.exists():  # it is written last
                write_world(world, plan.world)
                write_video(video, plan.world.size, signs=plan.world.signs)
        with stage("finetune", "Training a small Mask R-CNN on its labels"):
            if not detector.exists():
                finetune(plan.world.labels(world, "train"), detector, detector=plan.detector, steps=plan.detector_steps)
        with stage("extract", "Extracting features"):
            extract(world, store, detector=detector)
        with stage("train", "Training the forecaster, without labels"):
            train(store, run, minutes=plan.minutes)
        with stage("evaluate", "Scoring forecasts on streets that it has not seen"):
            methods = ("oracle", "f2f", "untrained", "track", "warp", "copy")
            truth = plan.world.labels(world, "val")
            scores = evaluate(run, world, methods=methods, truth=truth, out=files.path / "evaluation", overwrite=True)
        with stage("predict", "Forecasting a video"):
            forecast = predict(run, video, files.path / "forecast", overwrite=True)
    return DemoReport(files.location, scores, forecast, seconds)
