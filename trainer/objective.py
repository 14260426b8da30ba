"""What is minimised, how, and how it is judged."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from f2f.core.windows import INPUT_FRAMES
from f2f.trainer.level_model import Batch, LevelModel
from f2f.trainer.settings import LevelSettings

_NO_CHANGE = 1e-6


def make_optimiser(model: nn.Module, settings: LevelSettings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True)
    return (torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam)(model.parameters(), fused=True)


def rollout_loss(model: LevelModel, batch: Batch, object_weight: float) -> Tensor:
    """Mean squared error of each forecast and auxiliary output, summed over the future, and the model's own loss."""
    past, future = list(batch.frames[:INPUT_FRAMES]), batch.frames[INPUT_FRAMES:]
    flows = model.backward_flows(past)
    predictions = list(model.rollout(past, len(future), flows))
    errors = [
        share * _error(frame, target[..., ::stride, ::stride], weight[..., ::stride, ::stride])
        for prediction, target, weight in zip(predictions, future, _weights(batch, object_weight))
        for frame, stride, share in [(prediction.frame, 1, 1.0), *prediction.auxiliary]
    ]
    return torch.stack(errors).sum() + model.extra_loss(predictions, batch, flows)


@torch.no_grad()
def relative_error(model: LevelModel, batches: Iterable[Batch], object_weight: float) -> float:
    """The forecasts' squared error over that of copying the last frame. Below 1, the model is of use.

    Where nothing changes, any weights get a 1, so the latest are kept.
    """
    forecast = copy = 0.0
    for batch in batches:
        past, future = list(batch.frames[:INPUT_FRAMES]), batch.frames[INPUT_FRAMES:]
        for prediction, target, weight in zip(model.rollout(past, len(future)), future, _weights(batch, object_weight)):
            forecast += _error(prediction.frame, target, weight).item()
            copy += _error(past[-1], target, weight).item()
    return forecast / max(copy, _NO_CHANGE) if copy > _NO_CHANGE or not forecast < torch.inf else 1.0


def _weights(batch: Batch, object_weight: float) -> Tensor:
    """Cells count more where an object will be, and where it was last seen and must not stay."""
    objects = batch.objectness[INPUT_FRAMES:].maximum(batch.objectness[INPUT_FRAMES - 1])
    weights = 1 + object_weight * objects
    return weights / weights.mean()


def _error(frame: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return ((frame - target).square().mean(1, keepdim=True) * weight).mean()
