"""Placing the levels' trainers: the coarsest first, then all at once, each on a worker of its own."""

import math
import os
import time
from dataclasses import replace
from itertools import pairwise

import numpy as np

from f2f.core.errors import F2FError
from f2f.core.pool import Pool, balanced
from f2f.storage.pyramid import for_level
from f2f.trainer.level import LevelJob, train_level
from f2f.trainer.run import WARM_START, Run

_COSTS = {2: 0.5, 3: 0.28, 4: 0.13, 5: 0.09}
"""Each level's share of the hardware, when there is not enough for all."""
_WARM_START_SHARE = 0.05
"""Of a budget of minutes, for the coarsest level alone."""
_WRAP_UP_SECONDS = 5


def cost(level: int) -> float:
    return for_level(_COSTS, level)


def run_levels(run: Run, job: LevelJob, levels: list[int], pool: Pool, spare: float) -> dict[int, dict[str, str]]:
    """Train the levels, leaving `spare` seconds of a budget of minutes. Returns where each ran."""
    settings = run.record.settings
    budgets = {level: minutes for level in levels if (minutes := settings.level(level).minutes)}
    ends = {
        at: job.clock_zero + 60 * minutes - spare - min(_WRAP_UP_SECONDS, 3 * minutes)
        for at, minutes in budgets.items()
    }
    pool.start()
    coarsest = run.shape.coarsest
    waits = settings.p5_start and not run.record.init and levels != [coarsest]
    if waits and not run.path(coarsest, WARM_START).exists():
        pool.submit(None, os.getpid)
        list(pool.results())  # its share of the time starts once there is a worker
        now, minutes = time.time(), settings.level(coarsest).minutes
        deadline = minutes and now + _WARM_START_SHARE * (ends.get(coarsest, now + 60 * minutes) - now)
        _finish(pool, [replace(job, level=coarsest, deadline=deadline, until_warm_start=True)])
    return _finish(pool, _shared([replace(job, level=level, deadline=ends.get(level)) for level in levels], pool))


def _shared(jobs: list[LevelJob], pool: Pool) -> list[LevelJob]:
    """The jobs, costliest first, set to share the hardware by cost and so to finish together."""
    costs = [cost(job.level) for job in jobs]
    if pool.workers >= len(jobs):  # a lone job's niceness is 0, so the calling process never gets any
        # The kernel does the sharing: each step of niceness takes a fifth off a process's claim to a busy core.
        return [replace(job, niceness=round(math.log(costs[0] / own, 1.25))) for job, own in zip(jobs, costs)]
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
