"""What is minimised, how, and how it is judged."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.models.base import LevelModel
from f2f.trainer.sampling import Batch
from f2f.trainer.settings import LevelSettings

_NO_CHANGE = 1e-6


def make_optimiser(model: nn.Module, settings: LevelSettings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True)
    return (torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam)(model.parameters(), fused=True)


def rollout_loss(model: LevelModel, batch: Batch, object_weight: float) -> Tensor:
    """Mean squared error of each forecast and its drafts, summed over the future frames, and the model's own loss."""
    past, future = list(batch.frames[:INPUT_FRAMES]), batch.frames[INPUT_FRAMES:]
    links = model.links(past)
    steps = list(model.rollout(past, len(future), links=links))
    errors = [
        share * _error(frame, target[..., ::stride, ::stride], weight[..., ::stride, ::stride])
        for step, target, weight in zip(steps, future, _weights(batch, object_weight))
        for frame, stride, share in [(step.frame, 1, 1.0), *step.drafts]
    ]
    return torch.stack(errors).sum() + model.motion_loss(steps, batch, links)


@torch.no_grad()
def relative_error(model: LevelModel, batches: Iterable[Batch], object_weight: float) -> float:
    """The forecasts' squared error over that of copying the last frame. Below 1, the model is of use.

    Where nothing changes, any weights get a 1, so the latest are kept.
    """
    forecast = copy = 0.0
    for batch in batches:
        past, future = list(batch.frames[:INPUT_FRAMES]), batch.frames[INPUT_FRAMES:]
        for step, target, weight in zip(model.rollout(past, len(future)), future, _weights(batch, object_weight)):
            forecast += _error(step.frame, target, weight).item()
            copy += _error(past[-1], target, weight).item()
    return forecast / max(copy, _NO_CHANGE) if copy > _NO_CHANGE or not forecast < torch.inf else 1.0


def _weights(batch: Batch, object_weight: float) -> Tensor:
    """Cells count more where an object will be, and where it was last seen and must not stay."""
    objects = batch.objectness[INPUT_FRAMES:].maximum(batch.objectness[INPUT_FRAMES - 1])
    weights = 1 + object_weight * objects
    return weights / weights.mean()


def _error(frame: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return ((frame - target).square().mean(1, keepdim=True) * weight).mean()
