"""Scores that say how sure a forecast is. The head alone says only whether there is an object."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat

from f2f.pipeline.detector.head import Size
from f2f.pipeline.detector.instances import Instance, Instances
from f2f.prediction.doubts import Doubted, hedged
from f2f.storage.records import Record, parse
from f2f.trainer.run import Run

FILE = "confidence.json"
PRIOR = (0.5, 1, -1, 0, 0.5, -0.5, 0, 0, -1.5, -1, 0, 0.5, 1)
"""The coefficients that a fit to few objects stays near: for `_clues`, then for the five that `blended` adds."""
CLUES = 8
_SAME_OBJECT_IOU = 0.5
_SHARES = (0.6, 0.4)
"""Of the forecast's mask and the carried one."""


class Candidate(NamedTuple):
    item: Instance
    """With the head's score."""
    clues: list[float]
    """What tells whether its mask will match. None of it depends on the class or on how the scene looks."""
    forecast: bool = True
    """Whether the head found it in the forecast, and not only in the last real frame."""


class Confidence(Record):
    """What the last stage of training fits."""

    weights: str
    """A hash of the level weights that it was fitted for."""
    reach: FiniteFloat
    """The factor on displacements. Codes also hold what stands still behind an object, so they move less than it."""
    coefficients: tuple[FiniteFloat, ...] = Field(min_length=CLUES, max_length=CLUES)
    """For the clues of `alone`."""
    blending: tuple[FiniteFloat, ...] | None = Field(None, min_length=len(PRIOR), max_length=len(PRIOR))
    """For those of `blended`."""
    windows: int
    seconds: float

    @classmethod
    def of(cls, run: Run) -> Confidence | None:
        where, data = f"{run.files.location}/{FILE}", run.files.read(FILE)
        return None if data is None else cls.unsealed(parse(data, where), where)


def scored(candidates: Iterator[Candidate], coefficients: Sequence[float], size: Size) -> Instances:
    def weighed(item: Instance, clues: list[float], forecast: bool) -> Instance:
        certainty = 0.5 + 0.5 * math.tanh(np.dot(coefficients, clues) / 2)
        return replace(item, score=item.score * certainty, certainty=certainty if forecast else 1.0)

    return Instances.of(size, (weighed(*candidate) for candidate in candidates))


def alone(forecast: Sequence[Doubted], steps: int, size: Size) -> Iterator[Candidate]:
    """The head's instances in the forecast, as they are."""
    return (Candidate(item, _clues(item, doubt, steps, size, _odds(item))) for item, doubt in forecast)


def blended(forecast: Sequence[Doubted], carried: Sequence[Doubted], steps: int, size: Size) -> Iterator[Candidate]:
    """Each of them joined with the same object as carried from the last real frame, then the objects that it lost.

    The further clues are its overlap with surer ones, whether it was lost, whether it has a twin, the carried one's
    score, and the twins' IoU.
    """

    def masked(item: Instance, doubt: float, *others: Instance) -> Instance:
        masks = [item.mask, *(other.mask for other in others)]
        return item.with_mask(hedged(masks, _SHARES, doubt).within(size).trimmed())

    def crowding(item: Instance, others: Sequence[Doubted]) -> float:
        return max((item.mask.iou(other.mask) for other, _ in others), default=0)

    free = dict(carried)
    for rank, (item, doubt) in enumerate(forecast):
        clues = [*_clues(item, doubt, steps, size, _odds(item)), crowding(item, forecast[:rank]), 0]
        alike = {other: item.mask.iou(other.mask) for other in free if other.label == item.label}
        twin = max(
            alike, key=lambda other: (alike[other] > _SAME_OBJECT_IOU, alike[other] * (other.score + 0.3)), default=None
        )
        if twin and alike[twin] > _SAME_OBJECT_IOU:
            del free[twin]
            joined = replace(masked(item, doubt, twin), score=max(item.score, twin.score))
            yield Candidate(joined, [*clues, 1, _odds(twin), alike[twin]])
        else:
            yield Candidate(masked(item, doubt), [*clues, 0, 0, 0])
    for item, doubt in free.items():
        if item.present:
            clues = [*_clues(item, doubt, steps, size, 0), crowding(item, forecast), 1, 0, _odds(item), 0]
            yield Candidate(masked(item, doubt), clues, forecast=False)


def _odds(item: Instance) -> float:
    score = min(max(item.score, 0.01), 0.999)
    return math.log(score / (1 - score)) / 3


def _clues(item: Instance, doubt: float, steps: int, size: Size, odds: float) -> list[float]:
    side, (left, top, right, bottom) = math.sqrt(item.mask.area), item.box
    return [
        1,
        odds,
        math.log(doubt / side + 0.01) + 2,
        math.log1p(4 * steps * math.hypot(*item.velocity) / side),
        math.log(side / max(size)) + 3,
        math.log(steps),
        math.log((bottom - top + 1) / (right - left + 1)),
        float(min(left, top, size[1] - right, size[0] - bottom) < 2),
    ]
