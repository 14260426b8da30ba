"""The shape of a feature pyramid. A level is known by log2 of its stride in pixels, so P3 is 3."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from f2f.core.records import Record

_LEAST_PADDING = 32


class PyramidShape(Record):
    """Levels, finest first, each with its stride and its channels."""

    levels: tuple[Annotated[int, Field(ge=1, le=7)], ...] = Field(min_length=1)
    strides: tuple[int, ...]
    channels: tuple[PositiveInt, ...]
    shared: bool
    """Whether a channel means the same on every level, as where one head reads them all. They then share a basis."""

    @classmethod
    def of(cls, channels: Mapping[int, int], *, shared: bool = False) -> Self:
        """From the channels by level."""
        levels, widths = zip(*sorted(channels.items()))
        return cls(levels=levels, strides=tuple(2**level for level in levels), channels=widths, shared=shared)

    @classmethod
    def fpn(cls, channels: int) -> Self:
        """P2 to P5 of one width: the pyramid of Mask R-CNN, and of every store of format 1."""
        return cls.of(dict.fromkeys(range(2, 6), channels), shared=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.strides != tuple(sorted({2**level for level in self.levels})) or len(self.channels) != len(self.levels):
            raise ValueError("levels must rise, each with a stride of 2**level and a number of channels")
        if self.shared and len(set(self.channels)) > 1:
            raise ValueError("levels that share their channels must have the same number")
        return self

    @property
    def finest(self) -> int:
        return self.levels[0]

    @property
    def coarsest(self) -> int:
        return self.levels[-1]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"p{level}" for level in self.levels)

    def width(self, level: int, most: int | None = None) -> int:
        """A level's channels, or how many it has of the first `most` codes."""
        channels = self.channels[self.levels.index(level)]
        return min(channels, most or channels)

    def grid(self, size: tuple[int, int], level: int) -> tuple[int, int]:
        """Cells of stride 2**level in a frame of (height, width), padded to a multiple of 32 and of every stride."""
        multiple = max(_LEAST_PADDING, self.strides[-1])
        height, width = (-(-side // multiple) * multiple >> level for side in size)
        return height, width


def for_level[T](table: Mapping[int, T], level: int) -> T:
    """A constant that was chosen for some levels. Another level takes the nearest one's."""
    return table[min(table, key=lambda other: abs(other - level))]
