"""Scores that say how sure a forecast is. The head alone says only whether there is an object."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from pydantic import Field, FiniteFloat

from f2f.pipeline.detector.instances import Instance, Instances
from f2f.storage.records import Record, parse
from f2f.trainer.run import Run

FILE = "confidence.json"
CLUES = 8


class Confidence(Record):
    """What the last stage of training fits."""

    weights: str
    """A hash of the level weights that it was fitted for."""
    reach: FiniteFloat
    """The factor on displacements. Codes also hold what stands still behind an object, so they move less than it."""
    coefficients: tuple[FiniteFloat, ...] = Field(min_length=CLUES, max_length=CLUES)
    windows: int
    seconds: float

    @classmethod
    def of(cls, run: Run) -> Confidence | None:
        where, data = f"{run.files.location}/{FILE}", run.files.read(FILE)
        return None if data is None else cls.unsealed(parse(data, where), where)

    def applied(self, found: Instances, doubts: list[float], steps: int) -> Instances:
        def weighed(item: Instance, doubt: float) -> Instance:
            certainty = 0.5 + 0.5 * math.tanh(np.dot(self.coefficients, clues(item, doubt, steps, found.size)) / 2)
            return replace(item, score=item.score * certainty, certainty=certainty)

        return Instances.of(found.size, map(weighed, found, doubts))


def clues(item: Instance, doubt: float, steps: int, size: tuple[int, int]) -> list[float]:
    """What tells whether a forecast mask will match. None of it depends on the class or on how the scene looks."""
    side, (left, top, right, bottom) = math.sqrt(item.mask.area), item.box
    score = min(max(item.score, 0.01), 0.999)
    return [
        1,
        math.log(score / (1 - score)) / 3,
        math.log(doubt / side + 0.01) + 2,
        math.log1p(4 * steps * math.hypot(*item.velocity) / side),
        math.log(side / max(size)) + 3,
        math.log(steps),
        math.log((bottom - top + 1) / (right - left + 1)),
        float(min(left, top, size[1] - right, size[0] - bottom) < 2),
    ]
