"""The last stage of training: forecast stored windows, and learn from the head's masks on what really came."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from f2f.pipeline.detector.instances import Instance, Instances
from f2f.pipeline.detector.scoring import Truth, match
from f2f.pipeline.runtime.console import progress
from f2f.prediction import confidence
from f2f.prediction.confidence import CLUES, Confidence, clues
from f2f.prediction.forecaster import Forecaster, Observation
from f2f.storage.errors import DamagedError
from f2f.storage.layout import INPUT_FRAMES, LEVELS
from f2f.storage.records import to_json
from f2f.storage.store import FeatureStore
from f2f.trainer.run import Run, weights_key

_SHARE, _MOST_SECONDS, _MOST_WINDOWS = 0.08, 100, 600
_STEPS = (3, 1, 3, 2)
_REACHES = np.arange(18, 28) / 20
_FEWEST_OBJECTS = 100
"""With fewer, the reach stays 1."""
_PROPOSALS = 200


class _Trial(NamedTuple):
    steps: int
    found: Instances
    doubts: list[float]
    truth: Truth

    def reaching(self, reach: float) -> list[Instance]:
        """The instances, near enough as the forecaster would give them with another reach."""
        velocities = [(reach * item.velocity[0], reach * item.velocity[1]) for item in self.found]
        extra = self.steps * (1 - 1 / reach)
        return [
            replace(item, mask=item.mask.moved(extra * x, extra * y), velocity=(x, y))
            for item, (x, y) in zip(self.found, velocities)
        ]


def seconds_for(run: Run) -> float | None:
    """This stage's part of a budget of minutes."""
    minutes = run.record.settings.p2.minutes
    return min(_SHARE * 60 * minutes, _MOST_SECONDS) if minutes and _knows_its_doubt(run) else None


def tune(run: Run, store: FeatureStore) -> float:
    """Fit the run's confidence, unless it is up to date or a level is missing. Returns the seconds that it took."""
    if not _knows_its_doubt(run) or not all((run.files.path / weights_key(level)).exists() for level in LEVELS):
        return 0
    started, digest, seconds = time.monotonic(), run.digest(), seconds_for(run)
    with suppress(DamagedError):
        if (current := Confidence.of(run)) and current.weights == digest:
            return current.seconds
    most, trials = min(run.record.settings.p2.steps or _MOST_WINDOWS, _MOST_WINDOWS), []
    with progress("Tuning the scores", most) as advance:
        for _, trial in zip(range(most), _trials(run, store)):
            trials.append(trial)
            advance(1)
            if seconds and time.monotonic() - started > 0.9 * seconds:
                break
    reach = _best_reach(trials)
    fitted = Confidence(
        weights=digest,
        reach=reach,
        coefficients=_coefficients(trials, reach),
        windows=len(trials),
        seconds=round(time.monotonic() - started, 1),
    )
    run.files.write(confidence.FILE, to_json(fitted.sealed()))
    return fitted.seconds


def _knows_its_doubt(run: Run) -> bool:
    return run.record.settings.model == "motion" and run.record.version > 1


def _trials(run: Run, store: FeatureStore) -> Iterator[_Trial]:
    """Windows in a fixed random order, each once at each of the steps that fit in its clip."""
    forecaster = Forecaster(run, tuned=False, proposals=_PROPOSALS)
    clips, random = sorted(run.record.clips), np.random.default_rng(run.record.settings.p2.seed)
    lengths = [len(store.frames(clip)) for clip in clips]
    firsts = np.cumsum([0, *(length - INPUT_FRAMES for length in lengths)])

    def stored(clip: str, position: int) -> Observation:
        size = store.record(clip).size
        return Observation(forecaster.read(store, clip, position), size, size)

    order = random.choice(firsts[-1], min(firsts[-1], _MOST_WINDOWS), replace=False)
    for index, wanted in zip(order.tolist(), cycle(_STEPS)):
        which = int(firsts.searchsorted(index, "right")) - 1
        clip, stop = clips[which], index - int(firsts[which]) + INPUT_FRAMES
        steps = min(wanted, lengths[which] - stop)
        (future,) = forecaster.rollout([stored(clip, at) for at in range(stop - INPUT_FRAMES, stop)], steps, steps)
        truth = Truth.from_detections(forecaster.instances(stored(clip, stop + steps - 1)))
        yield _Trial(steps, *forecaster.doubted(future), truth)


def _best_reach(trials: Sequence[_Trial]) -> float:
    def overlap(reach: float) -> float:
        return sum(
            max((true.iou(item.mask) for item in found if item.present), default=0)
            for trial in trials
            for found in [trial.reaching(reach)]
            for true in trial.truth.required
        )

    if sum(len(trial.truth.required) for trial in trials) < _FEWEST_OBJECTS:
        return 1.0
    return max(sorted(_REACHES.tolist(), key=lambda reach: abs(reach - 1)), key=overlap)


def _coefficients(trials: Sequence[_Trial], reach: float) -> tuple[float, ...]:
    """A logistic regression of matches at IoU 0.5, as a factor on the head's score, pulled towards leaving it be."""
    from scipy.optimize import minimize
    from scipy.special import expit

    rows = []
    for trial in trials:
        found = trial.reaching(reach)
        for item, doubt, outcome in zip(found, trial.doubts, match(found, trial.truth).outcomes[0]):
            if outcome >= 0:
                rows.append([outcome, item.score, *clues(item, doubt, trial.steps, trial.found.size)])
    table, prior = np.array(rows, float).reshape(-1, 2 + CLUES), np.eye(CLUES)[0] * 2

    def cost(coefficients: np.ndarray) -> float:
        chance = table[:, 1] * expit(table[:, 2:] @ coefficients)
        return -np.log(np.where(table[:, 0], chance, 1 - chance) + 1e-6).sum() + np.square(coefficients - prior).sum()

    return tuple(minimize(cost, prior).x.round(4).tolist())
