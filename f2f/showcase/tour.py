"""`demo`: the whole product, offline, on a world that it draws itself."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group
from rich.text import Text

from f2f.evaluation.driver import evaluate
from f2f.evaluation.report import EvaluationReport
from f2f.finetuning.driver import finetune
from f2f.finetuning.start import MEDIUM, SMALL
from f2f.pipeline.extraction.driver import extract
from f2f.pipeline.runtime.console import say
from f2f.pipeline.sources.discovery import PathLike
from f2f.prediction.driver import PredictReport, predict
from f2f.showcase.dataset import World, write_video, write_world
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, holds_other_files
from f2f.training.driver import train

_PRESET_FILE = "preset.txt"


@dataclass(frozen=True)
class Preset:
    world: World
    detector_steps: int
    minutes: float
    detector: str = SMALL


PRESETS = {
    "small": Preset(World((128, 256), 48, 32, 400), detector_steps=400, minutes=0.9),
    "large": Preset(World((192, 384), 200, 100, 1200), detector_steps=1200, minutes=4),
    "classes": Preset(World((128, 256), 100, 100, 2000, signs=True), detector_steps=1200, minutes=2, detector=MEDIUM),
}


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


def demo(out: PathLike | None = None, *, preset: str = "small") -> DemoReport:
    """Draw the world, train a detector on it, then extract, train, evaluate and predict. Run again, it resumes."""
    if preset not in PRESETS:
        raise F2FError(f"There is no preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    plan, files = PRESETS[preset], Folder(out or Path("out", f"demo-{preset}"))
    if files.read(_PRESET_FILE) != preset.encode() and holds_other_files(files, ()):
        raise F2FError(f"{files.location} holds something other than the {preset} demo. Pass a new folder as --out.")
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

    with files.lock():
        files.sweep()
        files.write(_PRESET_FILE, preset.encode())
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
            methods = ("oracle", "f2f", "warp", "shift", "copy")
            truth = plan.world.labels(world, "val")
            scores = evaluate(run, world, methods=methods, truth=truth, out=files.path / "evaluation", overwrite=True)
        with stage("predict", "Forecasting a video"):
            forecast = predict(run, video, files.path / "forecast", overwrite=True)
    return DemoReport(files.location, scores, forecast, seconds)
