"""What the training loop and the forecaster need from a model of one level."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from f2f.pipeline.runtime import hardware
from f2f.trainer.sampling import Batch


class Step(NamedTuple):
    frame: Tensor
    """The forecast: float32 (batch, channels, height, width)."""
    drafts: list[tuple[Tensor, int, float]]
    """Rougher forecasts that have a loss too, each with its stride in cells and its weight."""
    departures: Tensor | None = None
    """For each cell of the last frame seen, in cells: how far it moves in x and y, and the doubt about that."""
    arrivals: Tensor | None = None
    """The same three, for each cell of the forecast."""


class LevelModel(nn.Module):
    """Maps the last four frames of one level, oldest first, to those that follow."""

    reach = 1.0
    """A factor on how far objects move, for a model that moves what it has seen."""

    def forward(self, past: list[Tensor]) -> Step:
        raise NotImplementedError

    def link(self, newer: Tensor, older: Tensor) -> Tensor | None:
        """What the model needs to know about two neighbouring frames. A sliding window computes it once."""
        return None

    def links(self, past: list[Tensor]) -> list[Tensor]:
        """All those within `past`, oldest first."""
        return []

    def rollout(self, past: list[Tensor], steps: int, links: Sequence[Tensor | None] = ()) -> Iterator[Step]:
        """Steps 1 to `steps`. `links`, if known, are those within `past`, oldest first.

        Unless a model knows better, each forecast is the newest input of the next.
        """
        for _ in range(steps):
            with hardware.autocast():
                step = self(past)
            yield step
            past = [*past[1:], step.frame]

    def forecast(
        self, past: list[Tensor], steps: Sequence[float], links: Sequence[Tensor | None] = ()
    ) -> Iterator[Step]:
        """At each of `steps`, which rise and need not be whole. Unless a model knows better, it interpolates."""
        whole, reached = self.rollout(past, math.ceil(steps[-1]), links=links), 0
        before = after = past[-1]
        for step in steps:
            while reached < step:
                before, after, reached = after, next(whole).frame, reached + 1
            yield Step(after.lerp(before, reached - step), [])

    def sharpened(self, frame: Tensor) -> Tensor:
        """A forecast as a head should see it."""
        return frame

    def motion_loss(self, steps: Sequence[Step], batch: Batch, links: Sequence[Tensor]) -> Tensor | float:
        """A loss beside the frames' error."""
        return 0.0
