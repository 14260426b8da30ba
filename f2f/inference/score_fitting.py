"""Fitting the score calibration: forecast stored windows, and learn from the head's masks on what really came."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy as np
import torch

from f2f.core import weight_files
from f2f.core.console import progress
from f2f.core.instances import Instance, Instances
from f2f.core.matching import Truth, match
from f2f.core.windows import INPUT_FRAMES
from f2f.inference.forecaster import Forecaster, Motion, Observation
from f2f.inference.objects.examples import Stretch
from f2f.inference.objects.network import MEMBERS, ObjectModel
from f2f.inference.score_calibration import FEATURES, PRIOR, TRACKED_PRIOR, Candidate, ScoreCalibration, alone, blended
from f2f.storage.store import FeatureStore

_MOST_WINDOWS, _WINDOWS_IN_A_ROW = 600, 4
_STEPS = (3, 1, 3, 2)
_GAINS = np.arange(18, 28) / 20
_FEWEST_OBJECTS = 100
"""With fewer, the gain stays 1."""


class Window(NamedTuple):
    past: list[Observation]
    motions: list[Motion]
    steps: int
    truth: Truth
    fold: int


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


def windows(
    forecaster: Forecaster, store: FeatureStore, stretches: Sequence[Stretch], title: str, deadline: float
) -> Iterator[Window]:
    """In a fixed random order, until the deadline. They come a few in a row, which share frames."""
    run, wanted = forecaster.run, cycle(_STEPS)
    rows = [part for stretch in stretches for part in stretch.cut(_WINDOWS_IN_A_ROW)]
    count = min(run.finest.steps or _MOST_WINDOWS, _MOST_WINDOWS, sum(len(row.last_frames) for row in rows))

    def of(row: Stretch) -> Iterator[Window]:
        (clip, _, stop), size = row.shot, store.record(row.shot.clip).size
        seen = cache(lambda at: Observation(forecaster.read(store, clip, at), size, size))
        motion = cache(lambda at: forecaster.motion(seen(at), seen(at - 1), linked=run.has_object_model))
        for last, steps in zip(row.last_frames, wanted):
            past, steps = range(last + 1 - INPUT_FRAMES, last + 1), min(steps, stop - 1 - last)
            truth = Truth.from_detections(forecaster.detect(seen(last + steps)))
            yield Window([*map(seen, past)], [*map(motion, past[1:])], steps, truth, row.fold)

    order = np.random.default_rng(run.finest.seed).permutation(len(rows))
    with progress(title, count) as advance:
        for window in islice(chain.from_iterable(of(rows[at]) for at in order), count):
            yield window
            advance(1)
            if time.monotonic() > deadline:
                break


def fit_scores(
    forecaster: Forecaster, windows: Iterable[Window], flow_gain: float, objects: ObjectModel | None
) -> ScoreCalibration:
    """Each window's objects are moved by the member of the object model that did not learn from it."""
    models, plain, mixed = forecaster.models(), [], []
    members = [objects and objects.only(member) for member in range(MEMBERS)]
    for model in models.values():
        model.flow_gain = flow_gain
    for past, motions, steps, truth, fold in windows:
        (future,), size = forecaster.rollout(past, [steps], motions, models, members[fold]), past[-1].source_size
        at_detections = forecaster.at_detections(future)
        plain.append(_rows(alone(at_detections, steps, size), truth))
        mixed.append(_rows(blended(at_detections, forecaster.warped(future), steps, size), truth))
    return ScoreCalibration(
        weights=forecaster.run.digest(),
        objects=weight_files.digest(objects.state_dict()) if objects else None,
        flow_gain=flow_gain,
        coefficients=_coefficients(chain(*plain), PRIOR[:FEATURES]),
        blending=_coefficients(chain(*mixed), TRACKED_PRIOR if objects else PRIOR),
        windows=len(plain),
        seconds=0,
    )


@torch.no_grad()
def fit_flow_gain(forecaster: Forecaster, windows: Iterable[Window]) -> float:
    """For a run without an object model."""
    level = forecaster.run.shape.finest
    model, moves = forecaster.models()[level], []
    for past, motions, steps, truth, _ in windows:
        codes, flows, fields = [seen.pyramid[level] for seen in past], [own.flows[level] for own in motions], []
        for model.flow_gain in (1, 2):
            fields.append(forecaster.flow_field(model.extrapolate(codes, flows).forward_flow(steps), past[-1], steps))
        objects = [Instances(past[-1].source_size, (item,)) for item in forecaster.detect(past[-1]) if item.present]
        pairs = [
            (near.item, far.item)
            for one in objects
            for near in fields[0].moves(one).warped()
            for far in fields[1].at_detections(one)
        ]
        moves.append(_Moves(pairs, steps, truth))
    return _best_gain(moves)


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

    table = np.array([row + [0] * (2 + len(prior) - len(row)) for row in rows], float).reshape(-1, 2 + len(prior))

    def cost(coefficients: np.ndarray) -> float:
        chance = table[:, 1] * expit(table[:, 2:] @ coefficients)
        return -np.log(np.where(table[:, 0], chance, 1 - chance) + 1e-6).sum() + np.square(coefficients - prior).sum()

    return tuple(minimize(cost, prior).x.round(4).tolist())
