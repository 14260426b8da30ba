"""Dividing a store between training and validation, so that the two share no frame."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np

from f2f.core.windows import INPUT_FRAMES, FrameRange
from f2f.storage import layout
from f2f.storage.catalog import Catalog

_WINDOW = 7
_SHARE = 10
"""About one frame, or one clip, in this many is held out."""
_MANY_SHOTS = 20
_FRAMES_LOOKED_AT, _FEWEST_CHANGES = 32, 4
"""Objects move in a range if that many cells of its objectness change by half, from one frame to the next."""


def usable_shots(store: Catalog, clips: Iterable[str] | None = None) -> list[FrameRange]:
    """Those that hold a window and a frame to forecast."""
    return [shot for shot in store.shots(clips) if shot.length > INPUT_FRAMES]


def objects_move(store: Catalog, span: FrameRange) -> bool:
    """Only such a range tells good weights from bad. On a blank or frozen one, nothing beats copying."""
    clip, start, stop = span
    for first in range(start, stop - 1, _FRAMES_LOOKED_AT):
        objectness = store.stored(clip, layout.OBJECTNESS, first, min(first + _FRAMES_LOOKED_AT, stop))
        if np.count_nonzero(np.abs(np.diff(objectness.astype(np.int16), axis=0)) > 127) >= _FEWEST_CHANGES:
            return True
    return False


def split(
    shots: Sequence[FrameRange], moves: Callable[[FrameRange], bool]
) -> tuple[list[FrameRange], list[FrameRange]]:
    """Training and validation ranges: whole shots if there are many, else a part of each longer one.

    Only ranges that `moves` accepts are held out. A lone shot too short for two windows leaves none.
    """
    lively = sorted(filter(moves, shots), key=lambda shot: shot.length)
    shortest_to_cut = (4 if len(lively) > 1 else 2) * _WINDOW
    long = [shot for shot in lively if shot.length >= shortest_to_cut and len(lively) < _MANY_SHOTS]
    held = {shot: part for shot in long for part in islice(filter(moves, _parts(shot)), 1)}
    if not held:
        others = lively[:-1]  # the longest is never held out
        held = {shot: shot for shot in others[min(len(others), _SHARE) // 2 :: _SHARE]}
    training = []
    for shot in shots:
        _, start, stop = held.get(shot, (shot.clip, shot.stop, shot.stop))
        training += [shot._replace(stop=start), shot._replace(start=stop)]
    return [part for part in training if part.stop > part.start], sorted(held.values())


def _parts(shot: FrameRange) -> Iterable[FrameRange]:
    """Tenths of a shot, the last one first. What is left on either side of one is still long enough to train on."""
    length = max(shot.length // _SHARE, _WINDOW)
    for stop in range(shot.stop, shot.start + length + INPUT_FRAMES, -length):
        yield FrameRange(shot.clip, stop - length, stop)
