"""A street in three dimensions: a moving camera, people, vehicles and scenery. Lengths are in metres.

x points right, y up from the road, and z along the street.
"""

import colorsys
import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Colour = tuple[int, int, int]

ROAD_HALF_WIDTH, PAVEMENT_EDGE = 5.5, 9.0
PERSON, CAR = 24, 26
"""Cityscapes' label ids."""


@dataclass(frozen=True)
class Camera:
    x: float
    speed: float
    pan: float
    """How far it turns to each side, in radians."""
    phase: float

    def at(self, time: float) -> tuple[float, float, float]:
        """x, z and heading."""
        return self.x, self.speed * time, self.pan * math.sin(0.9 * time + self.phase)


@dataclass(frozen=True)
class Actor:
    label: int
    position: tuple[float, float]
    velocity: tuple[float, float]
    size: tuple[float, float, float]
    """Along x, y and z."""
    colours: tuple[Colour, Colour]

    def at(self, time: float) -> tuple[float, float]:
        return self.position[0] + self.velocity[0] * time, self.position[1] + self.velocity[1] * time


@dataclass(frozen=True)
class Building:
    side: int
    near: float
    far: float
    height: float
    colour: Colour


@dataclass(frozen=True)
class Street:
    camera: Camera
    actors: list[Actor]
    buildings: list[Building]
    poles: list[tuple[float, float]]
    light: float


def make_street(random: np.random.Generator, seconds: float) -> Street:
    """A street that stays busy for about `seconds`."""
    uniform = random.uniform
    speed = float(random.choice([0, 1], p=[0.2, 0.8]) * uniform(2, 5))
    camera = Camera(uniform(0.5, 2), speed, uniform(0, 0.15), uniform(0, 2 * math.pi))
    actors = []
    for moment in np.arange(1.0, max(seconds, 1.1), 2.0):  # each group is in view around its own moment
        for _ in range(random.integers(5, 9)):
            label, (x, z), (along_x, along_z), size = _placed(random, speed)
            start = x - along_x * moment, z + (speed - along_z) * moment
            actors.append(
                Actor(label, start, (along_x, along_z), size, (_colour(random, 0.6, 1), _colour(random, 0.4, 0.6)))
            )
    length = speed * seconds + 90
    buildings = []
    for side in (-1, 1):
        edges = np.cumsum(uniform(6, 14, int(length / 6))) - 12
        buildings += [Building(side, a, b, uniform(6, 16), _colour(random, 0.05, 0.7, 0.3)) for a, b in pairwise(edges)]
    poles = [(side * (ROAD_HALF_WIDTH + 0.3), z + uniform(0, 8)) for z in np.arange(0, length, 14) for side in (-1, 1)]
    return Street(camera, actors, buildings, poles, uniform(0.8, 1.1))


def _placed(
    random: np.random.Generator, speed: float
) -> tuple[int, tuple[float, float], tuple[float, float], tuple[float, float, float]]:
    """A label, a place relative to the camera, a velocity and a size."""
    uniform, side, kind = random.uniform, int(random.choice([-1, 1])), random.random()
    person = uniform(0.65, 0.8), uniform(1.6, 2.0), 0.0
    width, height, length = uniform(1.7, 2.0), uniform(1.4, 1.7), uniform(3.6, 4.6)
    if kind < 0.3:  # crossing the road on foot
        return PERSON, (uniform(-5, 6), uniform(7, 14)), (side * uniform(0.6, 1.6), uniform(-0.3, 0.3)), person
    if kind < 0.45:  # on the pavement
        return PERSON, (side * uniform(5.9, 7), uniform(10, 15)), (0, uniform(-1.5, 1.5)), person
    if kind < 0.6:  # oncoming
        return CAR, (uniform(-2.2, -1.4), uniform(10, 24)), (0, -uniform(2, 6)), (width, height, length)
    if kind < 0.72:  # ahead, changing lane
        return (
            CAR,
            (uniform(1, 3), uniform(10, 20)),
            (uniform(-0.6, 0.6), speed + uniform(-1, 2)),
            (width, height, length),
        )
    if kind < 0.86:  # parked
        return CAR, (side * 4.5, uniform(9, 22)), (0, 0), (width, height, length)
    return CAR, (uniform(-5, 6), uniform(15, 24)), (side * uniform(2, 5), 0), (length, height, width)  # crossing


def _colour(random: np.random.Generator, least_saturation: float, value: float, most_saturation: float = 1) -> Colour:
    hsv = random.random(), random.uniform(least_saturation, most_saturation), value * random.uniform(0.7, 1)
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(*hsv))
    return red, green, blue
