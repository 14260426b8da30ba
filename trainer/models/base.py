"""What the training loop and the forecaster need from a model of one level."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor, nn

from f2f.pipeline.runtime import hardware


class Step(NamedTuple):
    frame: Tensor
    """The next frame: float32 (batch, channels, height, width)."""
    drafts: list[tuple[Tensor, int, float]]
    """Rougher forecasts that have a loss too, each with its stride in cells and its weight."""


class LevelModel(nn.Module):
    """Maps the last four frames of one level, oldest first, to the next."""

    def forward(self, past: list[Tensor]) -> Step:
        raise NotImplementedError

    def rollout(self, past: list[Tensor], steps: int) -> Iterator[Step]:
        """Forecast autoregressively: each forecast is the newest input of the next."""
        for _ in range(steps):
            with hardware.autocast():
                step = self(past)
            yield step
            past = [*past[1:], step.frame]
