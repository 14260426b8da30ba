"""What training and forecasting need from the model of one pyramid level."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from f2f.core import hardware


class Batch(NamedTuple):
    frames: Tensor
    """float32 (time, batch, channels or codes, height, width)."""
    objectness: Tensor
    """float32 (time, batch, 1, height, width), from 0 to 1."""
    random: np.random.Generator | None = None
    """For a model's own augmentation, if that is on."""


class Prediction(NamedTuple):
    frame: Tensor
    """float32 (batch, channels, height, width)."""
    auxiliary: Sequence[tuple[Tensor, int, float]] = ()
    """Rougher forecasts that have a loss too, each with its stride in cells and its weight."""
    forward_flow: Tensor | None = None
    """(batch, 3, height, width), in cells: how far each cell of the last frame moves in x and y, and that's sigma."""
    splatted_flow: Tensor | None = None
    """The same three, at the cells of the forecast."""


class Extrapolation(NamedTuple):
    """A window's motion, apart from the frame that it moves. So something else can have a say in between."""

    forward_flow: Callable[[float], Tensor]
    """After that many time steps."""
    splat: Callable[[Tensor], Prediction]
    """The last frame, moved along a forward flow."""


class LevelModel(nn.Module):
    """Maps the last four frames of one level, oldest first, to those that follow.

    Its constructor takes `channels`, and `level` if it wants that. Its other arguments are hyperparameters.
    """

    recipe: ClassVar[Mapping[str, Any]] = {}
    """Its defaults for training, with the keys of a settings file."""
    reads_features: ClassVar[bool] = False
    """Whether it works on all the detector's channels, and not on the store's leading codes."""
    predicts_flow: ClassVar[bool] = False
    """Whether it has `extrapolate`. Training then ends with the object model and the score calibration."""
    sizes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """What each `--size` changes in the recipe."""
    flow_gain = 1.0
    """A factor on objects' own velocities, for a model that predicts flow."""

    def forward(self, past: list[Tensor]) -> Prediction:
        """The next frame."""
        raise NotImplementedError

    def backward_flow(self, newer: Tensor, older: Tensor) -> Tensor | None:
        """What the model measures between two neighbouring frames, if anything. A sliding window computes it once."""
        return None

    def backward_flows(self, past: list[Tensor]) -> list[Tensor]:
        """All those within `past`, oldest first."""
        flows = self.backward_flow(torch.cat(past[1:]), torch.cat(past[:-1])) if self.predicts_flow else None
        return [] if flows is None else list(flows.chunk(len(past) - 1))

    def extrapolate(self, past: list[Tensor], flows: Sequence[Tensor | None] = ()) -> Extrapolation:
        raise NotImplementedError

    def rollout(self, past: list[Tensor], steps: int, flows: Sequence[Tensor | None] = ()) -> Iterator[Prediction]:
        """Time steps 1 to `steps`, by default autoregressively. `flows` are `backward_flows(past)`, if known."""
        for _ in range(steps):
            yield (prediction := self(past))
            past = [*past[1:], prediction.frame]

    def forecast(
        self, past: list[Tensor], steps: Sequence[float], flows: Sequence[Tensor | None] = ()
    ) -> Iterator[Prediction]:
        """At each of `steps`, which rise and need not be whole. By default, it interpolates between whole ones."""
        whole, reached = self.rollout(past, math.ceil(steps[-1]), flows), 0
        before = after = past[-1]
        for step in steps:
            while reached < step:
                before, after, reached = after, next(whole).frame, reached + 1
            yield Prediction(after.lerp(before, reached - step))

    def sharpened(self, frame: Tensor) -> Tensor:
        """A forecast as a head should see it."""
        return frame

    def extra_loss(self, predictions: Sequence[Prediction], batch: Batch, flows: Sequence[Tensor]) -> Tensor | float:
        """A loss beside the frames' squared error."""
        return 0.0

    def prepare_training(self) -> None:
        """Move to the device, with convolutions' weights channels last."""
        for parameter in self.to(hardware.device()).parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
