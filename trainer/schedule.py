"""`train`: P5 first, then all the levels at once, each on a worker of its own."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from f2f.pipeline.runtime.console import console
from f2f.pipeline.runtime.pool import Pool, balanced
from f2f.pipeline.runtime.visibility import require_readable, require_shared
from f2f.storage import layout
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, holds_other_files
from f2f.storage.store import FeatureStore
from f2f.trainer import display
from f2f.trainer.checkpoint import read_state
from f2f.trainer.loop import LevelJob, train_level
from f2f.trainer.pace import progress_under
from f2f.trainer.preparation import continue_run, create_run
from f2f.trainer.run import HANDOVER, RECORD, STORE, Run, weights_key
from f2f.trainer.settings import LEVEL_NAMES, resolve

_COSTS = {2: 0.5, 3: 0.28, 4: 0.13, 5: 0.09}
"""Each level's share of the hardware, when there is not enough for all."""
_P5_ALONE = 0.05
"""Of a budget of minutes."""
_WRAP_UP_SECONDS = 5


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
    if files.read(RECORD) is None and (holds_other_files(files, (STORE, *LEVEL_NAMES)) or "://" in str(run)):
        raise F2FError(f"{run} is not a run and not an empty folder. Pass a new folder as --run.")
    if source and not model and not config and files.read(RECORD) is None:
        flags["model"] = source.record.settings.model

    with files.lock(), Pool(workers, ray_address, costs=[_COSTS[level] for level in chosen]) as pool:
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
                placed = _run_levels(current, job, unfinished, pool)
        if unfinished or not (files.path / display.PLOT).exists():
            display.plot(current)
    console.print(display.table(current, chosen))
    after = {level: read_state(current, level) for level in chosen}
    reports = {
        f"p{level}": LevelReport(before[level].step, state.step, state.best_step, state.best_error, placed.get(level))
        for level, state in after.items()
    }
    return TrainReport(files.location, reports, max(state.clock for state in after.values()))


def _levels(names: str | Sequence[str]) -> list[int]:
    given = {name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)}
    if not given or given - set(LEVEL_NAMES):
        raise F2FError(f"--levels must name some of {','.join(LEVEL_NAMES)}, not {names!r}.")
    return [level for level in layout.LEVELS if f"p{level}" in given]


def _run_levels(run: Run, job: LevelJob, levels: list[int], pool: Pool) -> dict[int, dict[str, str]]:
    settings = run.record.settings
    budgets = {level: minutes for level in levels if (minutes := settings.level(level).minutes)}
    ends = {at: job.clock_zero + 60 * minutes - min(_WRAP_UP_SECONDS, 3 * minutes) for at, minutes in budgets.items()}
    pool.start()
    if settings.p5_start and not run.record.init and levels != [5] and not (run.files.path / HANDOVER).exists():
        pool.submit(None, os.getpid)
        list(pool.results())  # P5's share of the time starts once there is a worker
        now, minutes = time.time(), settings.p5.minutes
        deadline = minutes and now + _P5_ALONE * (ends.get(5, now + 60 * minutes) - now)
        _finish(pool, [replace(job, deadline=deadline, handover=True)])
    return _finish(pool, _shared([replace(job, level=level, deadline=ends.get(level)) for level in levels], pool))


def _shared(jobs: list[LevelJob], pool: Pool) -> list[LevelJob]:
    """The jobs, costliest first, set to share the hardware by cost and so to finish together."""
    costs = [_COSTS[job.level] for job in jobs]
    if pool.workers >= len(jobs):  # a lone job's niceness is 0, so the calling process never gets any
        # The kernel does the sharing: each step of niceness takes a fifth off a process's claim to a busy core.
        return [replace(job, niceness=round(math.log(costs[0] / cost, 1.25))) for job, cost in zip(jobs, costs)]
    turns, now = [], time.time()
    for lane in balanced(costs, pool.workers):
        edges = np.cumsum([0, *(costs[index] for index in lane)]) / sum(costs[index] for index in lane)
        for index, (begins, ends) in zip(lane, pairwise(edges.tolist())):
            deadline = jobs[index].deadline
            turns.append((begins, replace(jobs[index], deadline=deadline and now + (deadline - now) * ends)))
    return [job for _, job in sorted(turns, key=lambda turn: turn[0])]


def _finish(pool: Pool, jobs: list[LevelJob]) -> dict[int, dict[str, str]]:
    """Run the jobs to their ends. One that fails does not stop the others."""
    for seat, job in enumerate(jobs):
        pool.submit(job.level, train_level, job, seat=seat if len(jobs) == pool.workers else None)
    results = dict(pool.results())
    failures = [f"P{level} stopped. {result}" for level, result in results.items() if isinstance(result, F2FError)]
    if failures:
        raise F2FError("\n".join(failures))
    return results
