"""The last stage of training: forecast stored windows, and learn from the head's masks on what really came."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch

from f2f.core.console import progress
from f2f.core.errors import DamagedError
from f2f.core.instances import Instance, Instances
from f2f.core.matching import Truth, match
from f2f.core.records import to_json
from f2f.core.windows import INPUT_FRAMES, Windows
from f2f.inference import score_calibration
from f2f.inference.forecaster import Forecaster, Observation
from f2f.inference.score_calibration import FEATURES, PRIOR, Candidate, ScoreCalibration, alone, blended
from f2f.storage.store import FeatureStore
from f2f.trainer.level_model import LevelModel
from f2f.trainer.run import Run
from f2f.trainer.split import usable_shots

_SHARE, _MOST_SECONDS, _MOST_WINDOWS = 0.15, 150, 600
_STEPS = (3, 1, 3, 2)
_GAINS = np.arange(18, 28) / 20
_FEWEST_OBJECTS = 100
"""With fewer, the gain stays 1."""
_CANDIDATES = 200
_GAIN_SHARE = 0.3
"""Of the time and the windows."""


class _Window(NamedTuple):
    past: list[Observation]
    steps: int
    truth: Truth


class _Moves(NamedTuple):
    """A window's objects, warped with a flow gain of 1 and of 2."""

    pairs: list[tuple[Instance, Instance]]
    steps: int
    truth: Truth

    def overlap(self, flow_gain: float) -> float:
        extra = self.steps * (flow_gain - 1)
        masks = [
            near.mask.moved(*(extra * np.subtract(far.velocity, near.velocity)).tolist()) for near, far in self.pairs
        ]
        return sum(max(map(true.iou, masks), default=0) for true in self.truth.required)


def seconds_for(run: Run) -> float | None:
    """This stage's part of a budget of minutes."""
    minutes = run.finest.minutes
    return min(_SHARE * 60 * minutes, _MOST_SECONDS) if minutes and run.spec.predicts_flow else None


def calibrate_scores(run: Run, store: FeatureStore) -> float:
    """Fit the calibration, unless it is up to date or a level is missing. Returns the seconds that it took."""
    if not run.spec.predicts_flow or not all(run.path(level).exists() for level in run.shape.levels):
        return 0
    started, digest, seconds = time.monotonic(), run.digest(), seconds_for(run)
    with suppress(DamagedError):
        if (current := ScoreCalibration.of(run)) and current.weights == digest:
            return current.seconds
    most = min(run.finest.steps or _MOST_WINDOWS, _MOST_WINDOWS)
    forecaster = Forecaster(run, calibrated=False, candidates=_CANDIDATES)
    models, known = forecaster.models(), dict[tuple[str, int], Instances]()

    def windows(share: float, title: str) -> Iterator[_Window]:
        with progress(title, count := math.ceil(share * most)) as advance:
            for window in islice(_windows(forecaster, store, known), count):
                yield window
                advance(1)
                if seconds and time.monotonic() - started > 0.9 * share * seconds:
                    break

    finest = models[run.shape.finest]
    flow_gain = _best_gain(
        [_moves(forecaster, finest, window) for window in windows(_GAIN_SHARE, "Fitting the flow's gain")]
    )
    for model in models.values():
        model.flow_gain = flow_gain
    plain, mixed = [], []
    for past, steps, truth in windows(1, "Calibrating the scores"):
        (future,), size = forecaster.rollout(past, [steps], models=models), past[-1].source_size
        at_detections = forecaster.at_detections(future)
        plain.append(_rows(alone(at_detections, steps, size), truth))
        mixed.append(_rows(blended(at_detections, forecaster.warped(future), steps, size), truth))
    fitted = ScoreCalibration(
        weights=digest,
        flow_gain=flow_gain,
        coefficients=_coefficients(chain(*plain), PRIOR[:FEATURES]),
        blending=_coefficients(chain(*mixed), PRIOR),
        windows=len(plain),
        seconds=round(time.monotonic() - started, 1),
    )
    run.files.write(score_calibration.FILE, to_json(fitted.sealed()))
    return fitted.seconds


def _windows(forecaster: Forecaster, store: FeatureStore, known: dict[tuple[str, int], Instances]) -> Iterator[_Window]:
    """In a fixed random order. `known` keeps the head's instances by frame, since windows share frames."""
    run = forecaster.run
    windows = Windows(usable_shots(store, sorted(run.record.clips)), INPUT_FRAMES + 1)

    def stored(clip: str, position: int) -> Observation:
        size = store.record(clip).size
        return Observation(forecaster.read(store, clip, position), size, size)

    order = np.random.default_rng(run.finest.seed).choice(len(windows), min(len(windows), _MOST_WINDOWS), replace=False)
    for index, wanted in zip(order.tolist(), cycle(_STEPS)):
        clip, start, stop = windows.onwards(index)
        last = start + INPUT_FRAMES - 1
        steps = min(wanted, stop - 1 - last)
        past = [stored(clip, at) for at in range(last + 1 - INPUT_FRAMES, last + 1)]
        for at in (last, last + steps):
            if (clip, at) not in known:
                known[clip, at] = forecaster.detect(past[-1] if at == last else stored(clip, at))
        past[-1].found = known[clip, last]
        yield _Window(past, steps, Truth.from_detections(known[clip, last + steps]))


@torch.no_grad()
def _moves(forecaster: Forecaster, model: LevelModel, window: _Window) -> _Moves:
    past, last = [seen.pyramid[forecaster.run.shape.finest] for seen in window.past], window.past[-1]
    flows, motions = [model.backward_flow(newer, older) for older, newer in pairwise(past)], []
    for model.flow_gain in (1, 2):
        (step,) = model.forecast(past, [window.steps], flows)
        motions.append(forecaster.flow_field(step.forward_flow, last, window.steps))
    objects = [Instances(last.source_size, (item,)) for item in forecaster.detect(last) if item.present]
    pairs = [
        (near.item, far.item)
        for one in objects
        for near in motions[0].warped(one)
        for far in motions[1].at_detections(one)
    ]
    return _Moves(pairs, window.steps, window.truth)


def _best_gain(moves: Sequence[_Moves]) -> float:
    if sum(len(window.truth.required) for window in moves) < _FEWEST_OBJECTS:
        return 1.0
    nearest_first = sorted(_GAINS.tolist(), key=lambda flow_gain: abs(flow_gain - 1))
    return max(nearest_first, key=lambda flow_gain: sum(window.overlap(flow_gain) for window in moves))


def _rows(candidates: Iterable[Candidate], truth: Truth) -> list[list[float]]:
    """For each that counts: whether it matches at IoU 0.5, the head's score, and its features."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.item.score)
    outcomes = match([candidate.item for candidate in ranked], truth).outcomes[0]
    return [[outcome, item.score, *features] for outcome, (item, features, _) in zip(outcomes, ranked) if outcome >= 0]


def _coefficients(rows: Iterable[list[float]], prior: Sequence[float]) -> tuple[float, ...]:
    """A logistic regression, as a factor on the head's score."""
    from scipy.optimize import minimize
    from scipy.special import expit

    table = np.array(list(rows), float).reshape(-1, 2 + len(prior))

    def cost(coefficients: np.ndarray) -> float:
        chance = table[:, 1] * expit(table[:, 2:] @ coefficients)
        return -np.log(np.where(table[:, 0], chance, 1 - chance) + 1e-6).sum() + np.square(coefficients - prior).sum()

    return tuple(minimize(cost, prior).x.round(4).tolist())
