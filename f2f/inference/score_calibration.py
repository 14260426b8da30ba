"""Score calibration: scores that say how sure a forecast is. The head alone says only whether there is an object."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import AliasChoices, Field, FiniteFloat

from f2f.core.errors import F2FError
from f2f.core.instances import Instance, Instances, Size
from f2f.core.records import Record, added, parse
from f2f.inference.mask_motion import MovedInstance, fused_mask
from f2f.trainer.run import Run

FILE = "confidence.json"
PRIOR = (0.5, 1, -1, 0, 0.5, -0.5, 0, 0, -1.5, -1, 0, 0.5, 1)
"""The coefficients that a fit to few objects stays near: for `_features`, then for the five that `blended` adds."""
FEATURES = 8
TRACKED_PRIOR = (-1, 0.3, -0.2, -0.2, 0.4, -0.2, -0.3, 0, -0.8, 0.5, 1.5, 0, 1.5, 0.7, 0.6, 0, -0.3)
"""The same with an object model, whose `evidence` adds four."""
_SAME_OBJECT_IOU, _SAME_MASK_IOU = 0.5, 0.7
_SAME_SPEED = 0.15
"""As a share of an object's side, in a step."""
_SECOND_GUESS = 0.49
"""The factor on its score, which is then never that of an object that is present."""
_LEAST_VISIBLE = 0.2
"""With less of it in the frame and uncovered, an object has left or is hidden."""
_SHARES = (0.6, 0.4)
"""Of the forecast's mask and the warped one."""


class Candidate(NamedTuple):
    item: Instance
    """With the head's score."""
    features: list[float]
    """What tells whether its mask will match. None of it depends on the class or on how the scene looks.

    Any that are missing at the end are 0.
    """
    exists: bool = True
    """Whether only its place is in doubt. Otherwise the doubt counts against its being present too."""


class ScoreCalibration(Record):
    """What the last stage of training fits."""

    weights: str
    """A hash of the level weights that it was fitted for."""
    flow_gain: FiniteFloat = Field(validation_alias=AliasChoices("flow_gain", "reach"))  # format 3 says reach
    """The factor on displacements. Codes also hold what stands still behind an object, so they move less than it."""
    coefficients: tuple[FiniteFloat, ...] = Field(min_length=FEATURES, max_length=FEATURES)
    """For the features of `alone`."""
    blending: tuple[FiniteFloat, ...] | None = Field(None, min_length=len(PRIOR), max_length=len(TRACKED_PRIOR))
    """For those of `blended`."""
    objects: str | None = added()
    """A hash of the object model's weights."""
    windows: int
    seconds: float

    @classmethod
    def unfitted(cls) -> ScoreCalibration:
        return cls(weights="", flow_gain=1, coefficients=PRIOR[:FEATURES], blending=TRACKED_PRIOR, windows=0, seconds=0)

    @classmethod
    def of(cls, run: Run) -> ScoreCalibration | None:
        where, data = f"{run.files.location}/{FILE}", run.files.read(FILE)
        return None if data is None else cls.unsealed(parse(data, where), where)

    @classmethod
    def fitted(cls, run: Run) -> ScoreCalibration | None:
        """That of the run's present weights, if its model has one. Scores from any other would mean nothing."""
        weights, found = run.digest(), cls.of(run)
        if run.spec.predicts_flow and not (found and found.weights == weights):
            raise F2FError(
                f"{run.files.location} has not finished training: its scores are not yet fitted to its weights. "
                f"Finish it with `f2f train {run.record.store} --run {run.files.location}`; "
                "a smaller budget than before, such as `--minutes 1`, ends it at the weights that it has."
            )
        return found


def scored(candidates: Iterable[Candidate], coefficients: Sequence[float], size: Size) -> Instances:
    return Instances.of(size, (_weighed(candidate, coefficients) for candidate in candidates))


def merged(candidates: Iterable[Candidate], coefficients: Sequence[float], size: Size, most: int) -> Instances:
    """As `scored`, with each object present once. Past `most`, those that are not present go first.

    Nearly the same mask again is dropped. One that differs more stays as a second guess at the object.
    """
    kept: list[Instance] = []
    for item in sorted((_weighed(candidate, coefficients) for candidate in candidates), key=_present_first):
        if any(item.label == other.label and item.mask.iou(other.mask) > _SAME_MASK_IOU for other in kept):
            continue
        if item.present and any(other.present and _stacked(item, other) for other in kept):
            item = replace(item, score=_SECOND_GUESS * item.score, certainty=1.0)
        kept.append(item)
    return Instances.of(size, sorted(kept, key=_present_first)[:most])


def _present_first(item: Instance) -> tuple[bool, float]:
    return not item.present, -item.score


def _weighed(candidate: Candidate, coefficients: Sequence[float]) -> Instance:
    item, features, exists = candidate
    certainty = 0.5 + 0.5 * math.tanh(np.dot(coefficients[: len(features)], features) / 2)
    return replace(item, score=item.score * certainty, certainty=certainty if exists else 1.0)


def alone(forecast: Sequence[MovedInstance], steps: float, size: Size) -> Iterator[Candidate]:
    """The head's instances in the forecast, as they are."""
    return (Candidate(item, _features(item, sigma, steps, size, _odds(item))) for item, sigma, *_ in forecast)


def blended(
    forecast: Sequence[MovedInstance], warped: Sequence[MovedInstance], steps: float, size: Size
) -> Iterator[Candidate]:
    """Each of them joined with the same object as warped from the last real frame, then the objects that it lost.

    Only the real frame says which objects exist. One that it is sure of stays present, unless it leaves or is hidden.

    The further features are its overlap with surer ones, whether it was lost, whether it has a match, the warped one's
    score, the pair's IoU, and any evidence from its track.
    """

    def masked(item: Instance, sigma: float, *others: Instance) -> Instance:
        masks = [item.mask, *(other.mask for other in others)]
        return item.with_mask(fused_mask(masks, _SHARES, sigma).within(size).trimmed())

    def crowding(item: Instance, others: Sequence[MovedInstance]) -> float:
        return max((item.mask.iou(other.item.mask) for other in others), default=0)

    free, in_front = {moved.item: moved for moved in warped}, []
    for rank, (item, sigma, *_) in enumerate(forecast):
        features = [*_features(item, sigma, steps, size, _odds(item)), crowding(item, forecast[:rank]), 0]
        alike = {other: item.mask.iou(other.mask) for other in free if other.label == item.label}
        match = max(
            alike, key=lambda other: (alike[other] > _SAME_OBJECT_IOU, alike[other] * (other.score + 0.3)), default=None
        )
        if match and alike[match] > _SAME_OBJECT_IOU:
            evidence = free.pop(match).evidence
            joined = replace(masked(item, sigma, match), score=max(item.score, match.score))
            in_front += [match] if match.present else []
            yield Candidate(joined, [*features, 1, _odds(match), alike[match], *evidence], exists=match.present)
        else:
            yield Candidate(masked(item, sigma), [*features, 0, 0, 0], exists=False)
    for item, sigma, in_view, evidence in free.values():
        if item.present:
            features = [
                *_features(item, sigma, steps, size, 0),
                crowding(item, forecast),
                1,
                0,
                _odds(item),
                0,
                *evidence,
            ]
            covered = sum(item.mask.overlap(other.mask) for other in in_front) / item.mask.area
            yield Candidate(masked(item, sigma), features, exists=in_view * (1 - covered) >= _LEAST_VISIBLE)


def _stacked(item: Instance, surer: Instance) -> bool:
    """Whether it is the other once more: under another name, or a part of it, or a whole that moves with that part."""
    if item.label != surer.label:
        return item.mask.iou(surer.mask) > _SAME_MASK_IOU
    together = math.dist(item.velocity, surer.velocity) < _SAME_SPEED * math.sqrt(surer.mask.area)
    smaller = min(item.mask.area, surer.mask.area) if together else item.mask.area
    return item.mask.overlap(surer.mask) > _SAME_MASK_IOU * smaller


def _odds(item: Instance) -> float:
    score = min(max(item.score, 0.01), 0.999)
    return math.log(score / (1 - score)) / 3


def _features(item: Instance, sigma: float, steps: float, size: Size, odds: float) -> list[float]:
    side, (left, top, right, bottom) = math.sqrt(item.mask.area), item.box
    return [
        1,
        odds,
        math.log(sigma / side + 0.01) + 2,
        math.log1p(4 * steps * math.hypot(*item.velocity) / side),
        math.log(side / max(size)) + 3,
        math.log(steps),
        math.log((bottom - top + 1) / (right - left + 1)),
        float(min(left, top, size[1] - right, size[0] - bottom) < 2),
    ]
