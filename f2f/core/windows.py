"""Windows: runs of consecutive frames, numbered across any number of clips."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

INPUT_FRAMES = 4
"""A forecast is made from this many frames, a time step apart."""


class FrameRange(NamedTuple):
    """Positions `start` to `stop` among the sampled frames of a clip."""

    clip: str
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


class Windows:
    """Every window of `length` frames that lies within one of the ranges. Memory follows the ranges, not the frames."""

    def __init__(self, ranges: Iterable[FrameRange], length: int) -> None:
        self._ranges, self.length = list(ranges), length
        self._firsts = list(accumulate((max(own.length - length + 1, 0) for own in self._ranges), initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[FrameRange]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> FrameRange:
        clip, start, _ = self.onwards(index)
        return FrameRange(clip, start, start + self.length)

    def onwards(self, index: int) -> FrameRange:
        """A window together with the rest of its range."""
        index = range(len(self))[index]
        number = bisect_right(self._firsts, index) - 1
        clip, start, stop = self._ranges[number]
        return FrameRange(clip, start + index - self._firsts[number], stop)
