"""Signs that drift through the street: 24 more classes, some of them rare and some alike."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from f2f.synthetic.world import CAR, PERSON, Actor, Colour, Street


def _ring(corners: int, inner: float = 1) -> list[tuple[float, float]]:
    """A regular polygon in the unit square, with every second corner pulled in to `inner`."""
    turns = [(2 * math.pi * at / corners, (inner if at % 2 else 1) / 2) for at in range(corners)]
    return [(radius * math.sin(turn), 0.5 + radius * math.cos(turn)) for turn, radius in turns]


OUTLINES = {
    "disc": _ring(16),
    "board": [(-0.5, 0.15), (0.5, 0.15), (0.5, 0.85), (-0.5, 0.85)],
    "cone": [(-0.5, 0), (0.5, 0), (0, 1)],
    "funnel": [(-0.5, 1), (0.5, 1), (0, 0)],
    "diamond": _ring(4),
    "star": _ring(10, 0.55),
}
PAINTS: dict[str, tuple[Colour, Colour]] = {
    "red": ((220, 30, 30), (220, 30, 30)),
    "blue": ((30, 80, 220), (30, 80, 220)),
    "orange": ((230, 110, 25), (230, 110, 25)),
    "ringed": ((30, 80, 220), (235, 235, 235)),
}
"""The colours of the rim and of the middle."""
SIGNS = dict(enumerate(product(PAINTS, OUTLINES), start=34))
"""By label id, after Cityscapes' last: paint and outline, the commonest first."""
CLASSES = {PERSON: "person", CAR: "car"} | {label: " ".join(kind) for label, kind in SIGNS.items()}


def with_signs(street: Street, random: np.random.Generator, seconds: float, *, even: bool = False) -> Street:
    """Signs take the place of half the actors. Unless `even`, the nth kind is 1/n as common as the first."""
    uniform, signs = random.uniform, []
    odds = np.ones(len(SIGNS)) if even else 1 / np.arange(1, len(SIGNS) + 1)
    for moment in np.arange(1.0, max(seconds, 1.1), 2.0):
        for across in random.permutation(np.linspace(-0.5, 0.5, 6))[:4]:
            label, depth, side = int(random.choice(list(SIGNS), p=odds / odds.sum())), uniform(7, 12), uniform(1.1, 1.5)
            speed = uniform(-1.2, 1.2)
            start = street.camera.x + across * depth - speed * moment, depth + street.camera.speed * moment
            signs.append(Actor(label, start, (speed, 0), (side, side, 0), PAINTS[SIGNS[label][0]]))
    return replace(street, actors=street.actors[::2] + signs)
