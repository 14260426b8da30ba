"""Drawing a street. Each polygon goes into the picture and the label map alike, so the labels are exact."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from f2f.synthetic.signs import OUTLINES, SIGNS
from f2f.synthetic.world import CAR, PAVEMENT_EDGE, PERSON, ROAD_HALF_WIDTH, Actor, Building, Colour, Street

Point = tuple[float, float, float]

_ROAD, _PAVEMENT, _BUILDING, _POLE, _SKY = 7, 8, 11, 17, 23  # Cityscapes' label ids
_CAMERA_HEIGHT, _NEAREST, _FARTHEST = 1.5, 1.0, 80.0
_DARK, _GLASS, _SKIN = (25, 25, 28), (45, 65, 90), (224, 172, 130)


def render(street: Street, time: float, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The RGB uint8 picture of (height, width) `size`, and its uint16 instance ids as Cityscapes numbers them."""
    canvas = _Canvas(street, time, size)
    _ground(canvas)
    for building in sorted(street.buildings, key=lambda building: -building.near):
        _building(canvas, building)
    places = [actor.at(time) for actor in street.actors] + street.poles
    for index in sorted(range(len(places)), key=lambda index: -places[index][1]):
        x, z = places[index]
        if index >= len(street.actors):
            canvas.panel((x - 0.08, x + 0.08), (0, 5), (z, z), (70, 72, 76), _POLE)
        elif z > canvas.z:
            actor = street.actors[index]
            {PERSON: _person, CAR: _car}.get(actor.label, _sign)(canvas, actor, time, 1000 * actor.label + index)
    return np.asarray(canvas.picture), np.asarray(canvas.ids).astype(np.uint16)


class _Canvas:
    def __init__(self, street: Street, time: float, size: tuple[int, int]) -> None:
        self.x, self.z, heading = street.camera.at(time)
        self._focal, self._light = 0.8 * size[1], street.light
        self._centre = size[1] / 2 - self._focal * heading, 0.42 * size[0]
        self.picture, self.ids = Image.new("RGB", size[::-1], (176, 200, 224)), Image.new("I", size[::-1], _SKY)
        self._pens = ImageDraw.Draw(self.picture), ImageDraw.Draw(self.ids)

    def polygon(self, points: Sequence[Point], colour: Colour, id_: int, shade: float = 1) -> None:
        """Depths are clamped, not clipped, which is exact for the shapes here: their edges lie along or across z."""
        if max(z for _, _, z in points) > self.z + _NEAREST and min(z for _, _, z in points) < self.z + _FARTHEST:
            scales = [self._focal / max(z - self.z, _NEAREST) for _, _, z in points]
            flat = [
                (self._centre[0] + (x - self.x) * scale, self._centre[1] - (y - _CAMERA_HEIGHT) * scale)
                for (x, y, _), scale in zip(points, scales)
            ]
            self._pens[0].polygon(flat, tuple(min(round(part * shade * self._light), 255) for part in colour))
            self._pens[1].polygon(flat, id_)

    def panel(
        self, x: Sequence[float], y: Sequence[float], z: Sequence[float], colour: Colour, id_: int, shade: float = 1
    ) -> None:
        """An upright rectangle from (x[0], z[0]) to (x[1], z[1])."""
        self.polygon(
            [(x[0], y[0], z[0]), (x[1], y[0], z[1]), (x[1], y[1], z[1]), (x[0], y[1], z[0])], colour, id_, shade
        )

    def slab(
        self, x: Sequence[float], y: float, z: Sequence[float], colour: Colour, id_: int, shade: float = 1
    ) -> None:
        """A level rectangle."""
        self.polygon([(x[0], y, z[0]), (x[1], y, z[0]), (x[1], y, z[1]), (x[0], y, z[1])], colour, id_, shade)

    def box(self, x: Sequence[float], y: Sequence[float], z: Sequence[float], colour: Colour, id_: int) -> None:
        """The faces that the camera can see."""
        if not x[0] < self.x < x[1]:
            self.panel([x[1] if self.x > x[1] else x[0]] * 2, y, z, colour, id_, 0.7)
        if y[1] < _CAMERA_HEIGHT:
            self.slab(x, y[1], z, colour, id_, 1.15)
        self.panel(x, y, (z[0], z[0]), colour, id_)


def _ground(canvas: _Canvas) -> None:
    ahead = canvas.z, canvas.z + 2000
    canvas.slab((-2000, 2000), 0, ahead, (150, 146, 140), _PAVEMENT)
    canvas.slab((-ROAD_HALF_WIDTH, ROAD_HALF_WIDTH), 0, ahead, (92, 92, 96), _ROAD)
    for z in range(int(canvas.z) // 4 * 4, int(canvas.z) + 50, 4):
        canvas.slab((-0.08, 0.08), 0, (z, z + 2), (225, 225, 215), _ROAD)
        for side in (-1, 1):
            canvas.slab((side * ROAD_HALF_WIDTH, side * PAVEMENT_EDGE), 0, (z, z + 2), (138, 134, 128), _PAVEMENT)


def _building(canvas: _Canvas, building: Building) -> None:
    x = building.side * PAVEMENT_EDGE
    canvas.panel((x, 6 * x), (0, building.height), (building.near,) * 2, building.colour, _BUILDING, 0.8)
    canvas.panel((x, x), (0, building.height), (building.near, building.far), building.colour, _BUILDING)
    if building.near < canvas.z + 45:
        for z in np.arange(building.near + 1, building.far - 2, 3):
            for y in np.arange(1.2, building.height - 2, 3):
                canvas.panel((x, x), (y, y + 1.5), (z, z + 1.6), building.colour, _BUILDING, 0.55)


def _person(canvas: _Canvas, actor: Actor, time: float, id_: int) -> None:
    (x, z), (width, height, _) = actor.at(time), actor.size
    stride = 0.2 * width * math.sin(4 * math.hypot(*actor.velocity) * time + actor.position[0])

    def part(outline: Sequence[tuple[float, float]], colour: Colour) -> None:
        canvas.polygon([(x + across * width, up * height, z) for across, up in outline], colour, id_)

    for side in (-1, 1):
        foot = side * (0.22 + stride)
        part([(0, 0.5), (side * 0.38, 0.5), (foot + side * 0.15, 0), (foot - side * 0.15, 0)], actor.colours[1])
    part([(-0.5, 0.46), (0.5, 0.46), (0.42, 0.82), (-0.42, 0.82)], actor.colours[0])
    part([(0.23 * math.cos(turn), 0.9 + 0.1 * math.sin(turn)) for turn in np.arange(8) * math.pi / 4], _SKIN)


def _sign(canvas: _Canvas, actor: Actor, time: float, id_: int) -> None:
    (x, z), (side, _, _), outline = actor.at(time), actor.size, np.array(OUTLINES[SIGNS[actor.label][1]])
    for scale, colour in zip((1, 0.45), actor.colours):
        corners = outline.mean(0) + scale * (outline - outline.mean(0))
        canvas.polygon([(x + across * side, 0.7 + up * side, z) for across, up in corners], colour, id_)


def _car(canvas: _Canvas, actor: Actor, time: float, id_: int) -> None:
    (x, z), (width, height, length) = actor.at(time), actor.size
    left, right, near, far, waist = x - width / 2, x + width / 2, z - length / 2, z + length / 2, 0.58 * height
    for wheel_z in (far - 0.8, near + 0.1):
        for wheel_x in (left + 0.06 * width, right - 0.24 * width):
            canvas.box((wheel_x, wheel_x + 0.18 * width), (0, 0.4), (wheel_z, wheel_z + 0.6), _DARK, id_)
    canvas.box((left, right), (0.25, waist), (near, far), actor.colours[0], id_)
    inset_x, inset_z = (0.2 if width > length else 0.08) * width, (0.08 if width > length else 0.2) * length
    cabin_x, cabin_z = (left + inset_x, right - inset_x), (near + inset_z, far - inset_z)
    canvas.box(cabin_x, (waist, height), cabin_z, actor.colours[0], id_)
    canvas.panel((cabin_x[0] + 0.12, cabin_x[1] - 0.12), (waist + 0.08, height - 0.1), (cabin_z[0],) * 2, _GLASS, id_)
    lamp = (255, 245, 200) if actor.velocity[1] < 0 else (200, 20, 20)
    for lamp_x in (left + 0.05, right - 0.35):
        canvas.panel((lamp_x, lamp_x + 0.3), (waist - 0.3, waist - 0.12), (near, near), lamp, id_)
