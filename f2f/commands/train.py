"""`f2f train`: a trainer for each level, then the object model and the scores, which need the detector's head."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from f2f.commands.options import Names, RayAddress, Store
from f2f.core.errors import F2FError
from f2f.core.files import Folder, PathLike, holds_other_files


@dataclass(frozen=True)
class LevelReport:
    resumed_from_step: int
    step: int
    best_step: int
    validation_error: float | None
    """Of the best weights, relative to copying the last frame."""
    worker: dict[str, str] | None
    """Host, process and GPU, if the level trained just now."""


@dataclass(frozen=True)
class TrainReport:
    run: str
    levels: dict[str, LevelReport]
    seconds: float
    """Of the whole run, all resumptions together."""

    def __str__(self) -> str:
        return f"The run is in {self.run}, after {self.seconds / 60:.1f} minutes of training."


def train(
    store: Store,
    run: Annotated[PathLike, Option(help="The folder for weights, checkpoints and logs.")],
    *,
    model: Annotated[
        str | type | None,
        Option(metavar="motion|paper|MODULE:CLASS", help="A built-in model, or your own nn.Module. [default: motion]"),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="small|base|large", help="Of the model. [default: by the device and the store]")
    ] = None,
    minutes: Annotated[float | None, Option(help="Wall-clock budget, all levels and resumptions together.")] = None,
    steps: Annotated[int | None, Option(help="Training steps for each level.")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[
        str | Path | None, Option(metavar="cityscapes|FILE", help="Settings in TOML; flags override them.")
    ] = None,
    init: Annotated[PathLike | None, Option(metavar="RUN", help="Start all levels from an earlier run.")] = None,
    levels: Annotated[Names | None, Option(help="The levels to train, such as p2,p3. [default: all]")] = None,
    retrain: Annotated[bool, Option("--retrain", help="Begin those levels again.")] = False,
    p5_start: Annotated[
        bool | None, Option("--p5-start/--no-p5-start", help="Start the finer levels from the coarsest. [default: on]")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Levels that train at once; 1 works without Ray. [default: all]")
    ] = None,
    ray_address: RayAddress = None,
) -> TrainReport:
    """Train a forecaster for each level. Without a budget, until validation stops improving. Run again, it resumes.

    Example: f2f train videos.zarr --run run --minutes 10
    """
    from f2f.core.console import console
    from f2f.core.pool import Pool
    from f2f.core.visibility import require_readable, require_shared
    from f2f.inference import last_stage
    from f2f.storage import layout
    from f2f.storage.store import FeatureStore
    from f2f.trainer import display, placement, preparation
    from f2f.trainer.checkpoint import read_state
    from f2f.trainer.level import LevelJob
    from f2f.trainer.run import RECORD, STORE, Run
    from f2f.trainer.scheduler import progress_under
    from f2f.trainer.settings import resolve

    started, files = time.time(), Folder(run)
    features, source = FeatureStore.open(store), Run.open(init) if init else None
    shape = features.manifest.pyramid
    chosen = preparation.chosen_levels(levels, shape)
    flags = {"model": model, "size": size, "minutes": minutes, "steps": steps, "seed": seed, "p5_start": p5_start}
    if files.read(RECORD) is None and holds_other_files(files, (STORE, *shape.names)):
        raise F2FError(f"{run} is not a run and not an empty folder. Pass a new folder as --run.")

    with files.lock(), Pool(workers, ray_address, costs=list(map(placement.cost, chosen))) as pool:
        files.sweep()
        current = Run.open(run, model) if files.read(RECORD) is not None else None
        if current:
            preparation.check_store(current, features)
        saved, inherited = (own.record.settings if own else None for own in (current, source))
        names, frames = [f"p{at}" for at in chosen], sum(shot.length for shot in features.shots())
        settings, spec = resolve(shape, config, flags, saved=saved, init=inherited, levels=names, stored_frames=frames)
        for level in chosen:
            spec.build(settings.hyperparameters, features.manifest, level)  # a fault shows before anything is written
        require_shared(pool, files)
        require_readable(pool, features.files, layout.ROOT)
        if current:
            current = preparation.continue_run(current, features, settings, source, chosen if retrain else ())
        else:
            current = preparation.create_run(files, features, settings, model, source)
        before = {level: read_state(current, level) for level in chosen}
        unfinished = [
            level
            for level, state in before.items()
            if progress_under(settings.level(level), state) < 1 or not current.path(level).exists()
        ]
        placed: dict[int, dict[str, str]] = {}
        if unfinished:
            clock_zero = started - max(before[level].clock for level in unfinished)
            job = LevelJob(files.location, features.files.location, model, shape.coarsest, clock_zero)
            with display.watching(current, chosen):
                placed = placement.run_levels(current, job, unfinished, pool, last_stage.seconds_for(current))
        if unfinished or not (files.path / display.PLOT).exists():
            display.plot(current)
        last_seconds = last_stage.finish(current, features)
    console.print(display.table(current, chosen))
    after = {level: read_state(current, level) for level in chosen}
    reports = {
        f"p{level}": LevelReport(before[level].step, state.step, state.best_step, state.best_error, placed.get(level))
        for level, state in after.items()
    }
    return TrainReport(files.location, reports, max(state.clock for state in after.values()) + last_seconds)
