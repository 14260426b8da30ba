"""`train`: the four trainers, then the tuning that needs the detector's head."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from f2f.pipeline.runtime.console import console
from f2f.pipeline.runtime.options import listed
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.runtime.visibility import require_readable, require_shared
from f2f.storage import layout
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, holds_other_files
from f2f.storage.store import FeatureStore
from f2f.trainer import display
from f2f.trainer.checkpoint import read_state
from f2f.trainer.loop import LevelJob
from f2f.trainer.pace import progress_under
from f2f.trainer.preparation import continue_run, create_run
from f2f.trainer.run import RECORD, STORE, Run, weights_key
from f2f.trainer.schedule import COSTS, run_levels
from f2f.trainer.settings import LEVEL_NAMES, resolve
from f2f.training import tuning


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


def train(
    store: str | os.PathLike[str],
    run: str | os.PathLike[str],
    *,
    model: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: str | Path | None = None,
    init: str | os.PathLike[str] | None = None,
    levels: str | Sequence[str] = LEVEL_NAMES,
    retrain: bool = False,
    p5_start: bool | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
) -> TrainReport:
    """Train a forecaster for each pyramid level, or carry on with one. The options are those of `f2f train`."""
    started, files, features = time.time(), Folder(run), FeatureStore.open(store)
    chosen, source = _levels(levels), Run.open(init) if init else None
    flags = {"model": model, "minutes": minutes, "steps": steps, "seed": seed, "p5_start": p5_start}
    if files.read(RECORD) is None and holds_other_files(files, (STORE, *LEVEL_NAMES)):
        raise F2FError(f"{run} is not a run and not an empty folder. Pass a new folder as --run.")
    if source and not model and not config and files.read(RECORD) is None:
        flags["model"] = source.record.settings.model

    with files.lock(), Pool(workers, ray_address, costs=[COSTS[level] for level in chosen]) as pool:
        files.sweep()
        current = Run.open(run) if files.read(RECORD) is not None else None
        settings = resolve(
            current.record.settings if current else None,
            config,
            flags,
            [f"p{at}" for at in chosen] if current else LEVEL_NAMES,
        )
        require_shared(pool, files)
        require_readable(pool, features.files, layout.ROOT)
        if current:
            current = continue_run(current, features, settings, source, chosen if retrain else ())
        else:
            current = create_run(files, features, settings, source)
        before = {level: read_state(current, level) for level in chosen}
        unfinished = [
            level
            for level, state in before.items()
            if progress_under(settings.level(level), state) < 1 or not (files.path / weights_key(level)).exists()
        ]
        placed: dict[int, dict[str, str]] = {}
        if unfinished:
            job = LevelJob(
                files.location, features.files.location, 5, started - max(before[at].clock for at in unfinished)
            )
            with display.watching(current, chosen):
                placed = run_levels(current, job, unfinished, pool, tuning.seconds_for(current) or 0)
        if unfinished or not (files.path / display.PLOT).exists():
            display.plot(current)
        tuned_in = tuning.tune(current, features)
    console.print(display.table(current, chosen))
    after = {level: read_state(current, level) for level in chosen}
    reports = {
        f"p{level}": LevelReport(before[level].step, state.step, state.best_step, state.best_error, placed.get(level))
        for level, state in after.items()
    }
    return TrainReport(files.location, reports, max(state.clock for state in after.values()) + tuned_in)


def _levels(names: str | Sequence[str]) -> list[int]:
    given = set(listed(names))
    if not given or given - set(LEVEL_NAMES):
        raise F2FError(f"--levels must name some of {','.join(LEVEL_NAMES)}, not {names!r}.")
    return [level for level in layout.LEVELS if f"p{level}" in given]
