"""Dividing a store between training and validation, so that the two share no frame."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from f2f.storage import layout
from f2f.storage.catalog import Catalog
from f2f.storage.records import Clip

_WINDOW = 7
_SHARE = 10
"""About one frame, or one clip, in this many is held out."""
_MANY_SHOTS = 20
_FRAMES_LOOKED_AT, _FEWEST_CHANGES = 32, 4
"""Objects move in a stretch if that many cells of its objectness change by half, from one frame to the next."""


class Stretch(NamedTuple):
    """Positions `start` to `stop` among a clip's stored frames."""

    clip: str
    start: int
    stop: int


def usable_shots(clips: Iterable[Clip]) -> list[Stretch]:
    """The stretches between scene cuts that hold a window and a frame to forecast."""
    shots = ((clip.name, shot) for clip in clips for shot in clip.shots)
    return [Stretch(name, shot.start, shot.stop) for name, shot in shots if len(shot) > layout.INPUT_FRAMES]


def objects_move(store: Catalog, stretch: Stretch) -> bool:
    """Only such a stretch tells good weights from bad. On a blank or frozen one, nothing beats copying."""
    clip, start, stop = stretch
    for first in range(start, stop - 1, _FRAMES_LOOKED_AT):
        objectness = store.stored(clip, layout.OBJECTNESS, first, min(first + _FRAMES_LOOKED_AT, stop))
        if np.count_nonzero(np.abs(np.diff(objectness.astype(np.int16), axis=0)) > 127) >= _FEWEST_CHANGES:
            return True
    return False


def split(shots: Sequence[Stretch], moves: Callable[[Stretch], bool]) -> tuple[list[Stretch], list[Stretch]]:
    """Training and validation stretches: whole shots if there are many, else a part of each longer one.

    Only stretches that `moves` accepts are held out. A lone shot too short for two windows leaves none.
    """
    lively = sorted(filter(moves, shots), key=lambda shot: shot.stop - shot.start)
    shortest_to_cut = (4 if len(lively) > 1 else 2) * _WINDOW
    long = [shot for shot in lively if shot.stop - shot.start >= shortest_to_cut and len(lively) < _MANY_SHOTS]
    held = {shot: part for shot in long for part in islice(filter(moves, _parts(shot)), 1)}
    if not held:
        others = lively[:-1]  # the longest is never held out
        held = {shot: shot for shot in others[min(len(others), _SHARE) // 2 :: _SHARE]}
    training = []
    for shot in shots:
        _, start, stop = held.get(shot, (shot.clip, shot.stop, shot.stop))
        training += [shot._replace(stop=start), shot._replace(start=stop)]
    return [part for part in training if part.stop > part.start], sorted(held.values())


def _parts(shot: Stretch) -> Iterable[Stretch]:
    """Tenths of a shot, the last one first. What is left on either side of one is still long enough to train on."""
    length = max((shot.stop - shot.start) // _SHARE, _WINDOW)
    for stop in range(shot.stop, shot.start + length + layout.INPUT_FRAMES, -length):
        yield Stretch(shot.clip, stop - length, stop)
