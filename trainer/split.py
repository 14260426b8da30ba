"""Dividing a store between training and validation, so that the two share no frame."""

from collections.abc import Mapping
from typing import NamedTuple

_WINDOW = 7
_SHARE = 10
"""About one frame, or one clip, in this many is held out."""
_MANY_CLIPS = 20


class Stretch(NamedTuple):
    """Positions `start` to `stop` among a clip's stored frames."""

    clip: str
    start: int
    stop: int


def split(lengths: Mapping[str, int]) -> tuple[list[Stretch], list[Stretch]]:
    """Training and validation stretches: whole clips if there are many, else the ends of the longer ones.

    A lone clip too short for two windows leaves nothing for validation.
    """
    whole = [Stretch(clip, 0, length) for clip, length in sorted(lengths.items())]
    shortest_to_cut = (4 if len(whole) > 1 else 2) * _WINDOW
    ends = {clip: max(length // _SHARE, _WINDOW) for clip, length in lengths.items() if length >= shortest_to_cut}
    if len(whole) >= _MANY_CLIPS or (len(whole) > 1 and not ends):
        by_length = sorted(whole, key=lambda stretch: stretch.stop)  # so that the longest is never held out
        held = set(by_length[:-1:_SHARE])
        return [stretch for stretch in whole if stretch not in held], sorted(held)
    return (
        [Stretch(clip, 0, stop - ends.get(clip, 0)) for clip, _, stop in whole],
        [Stretch(clip, stop - ends[clip], stop) for clip, _, stop in whole if clip in ends],
    )
