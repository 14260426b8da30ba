"""What the default model learns its paths from: measured motion, and variations on it that the video does not hold."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from f2f.trainer.models.motion.flow import energy
from f2f.trainer.models.motion.ops import blurred, pooled, resized, targets

MIN_SIGMA = 0.05
_MARGIN_CELLS = 2
_MOST_PACE, _MOST_NEARING = 1.3, 0.15
_CAMERA_SPEEDS, _CAMERA_NEARINGS = (0, 1, 3), (0, 0.02)
_OBJECT_SPEEDS, _OBJECT_NEARINGS = (0.5, 1.5, 3), (0.04,)
"""The spreads that are chosen among. Speeds are in cells a step, and nearings in shares of the distance a step."""


class Paths(NamedTuple):
    """Of the cells of the last frame seen."""

    history: Tensor
    """The chained backward flow, newest first, each with its mismatch: (batch, 3, 3, height, width)."""
    future: Tensor
    """The displacement after each step: (batch, steps, 2, height, width)."""

    def varied(self, objectness: Tensor, random: np.random.Generator) -> Paths:
        """At another pace, seen from a camera that moves, with objects that drift and come nearer.

        The errors of measurement stay in, so the network still learns how far to trust it.
        """
        (batch, seen, _, _, _), like = self.history.shape, self.history
        times = torch.arange(-seen, self.future.shape[1] + 1).to(like)
        camera = _steady(objectness, times, _CAMERA_SPEEDS, _CAMERA_NEARINGS, random)
        objects = _steady(objectness, times, _OBJECT_SPEEDS, _OBJECT_NEARINGS, random)
        added = camera + blurred((objectness > 0.3).float())[:, None] * objects
        pace = like.new_tensor(random.uniform(0, _MOST_PACE, (batch, 1, 1, 1, 1)))
        moves = pace * self.history[:, :, :2] + added[:, : seen + 1].flip(1).diff(dim=1)
        return Paths(torch.cat([moves, self.history[:, :, 2:]], 2), pace * self.future + added[:, seen + 1 :])


def importance(last: Tensor, objectness: Tensor, level: int) -> Tensor:
    """The cells of a small object count for more, since every object counts once when masks are scored."""
    cover = resized(blurred(pooled(objectness, max(32 >> level, 1))), objectness.shape[-2:])
    weight = (0.02 + objectness) * energy(last) / (cover + 0.1).square()
    return weight / weight.mean()


def student_t_nll(forward_flow: Iterable[Tensor], future: Tensor, weight: Tensor) -> Tensor:
    """The measured flow's negative log-likelihood under a Student's t of scale sigma, summed over the time steps."""
    total = future.new_zeros(())
    for number, (expected, true) in enumerate(zip(forward_flow, future.unbind(1)), start=1):
        flow, sigma = expected.split([2, 1], 1)
        # Cells count if their expected path stays in view. Choosing by the true path would favour slow ones.
        in_view = _inside(1.3 * flow.detach()) & _inside(-3.5 / number * flow.detach())
        error = (flow - true).square().sum(1, keepdim=True) + 1e-3
        cost = (error / (2 * sigma.square())).log1p() + (sigma.log() - math.log(MIN_SIGMA))
        total = total + (cost * weight * in_view).mean()
    return total


def _steady(
    like: Tensor, times: Tensor, speeds: tuple[float, ...], nearings: tuple[float, ...], random: np.random.Generator
) -> Tensor:
    """The displacements, in perspective, of a plane that moves steadily in space: (batch, times, 2, height, width)."""
    batch, _, height, width = like.shape
    velocity = random.normal(size=(batch, 2)) * random.choice(speeds, (batch, 1)) * [1, 1 / 3]
    nearing = (random.normal(size=batch) * random.choice(nearings, batch)).clip(-_MOST_NEARING, _MOST_NEARING)
    rate = like.new_tensor(nearing).view(batch, 1, 1, 1, 1) * min(3 / int(times[-1]), 1)  # it never arrives
    x, y = targets(like.new_zeros(1, 2, height, width))
    speed = like.new_tensor(velocity).view(batch, 1, 2, 1, 1) + rate * torch.cat([x - width / 2, y - height / 2])
    elapsed = times.view(-1, 1, 1, 1)
    return speed * (elapsed / (1 - rate * elapsed))


def _inside(flow: Tensor) -> Tensor:
    (x, y), (height, width) = targets(flow), flow.shape[-2:]
    margin = min(_MARGIN_CELLS, min(height, width) / 16)
    return ((x > margin) & (x < width - 1 - margin) & (y > margin) & (y < height - 1 - margin))[:, None]
