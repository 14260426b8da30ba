"""Everything that a training needs to carry on, in one file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from f2f.core.errors import F2FError
from f2f.core.weight_files import WeightFile
from f2f.trainer.run import CHECKPOINT, Run


@dataclass
class State:
    step: int = 0
    progress: float = 0.0
    """Through the level's budget, from 0 to 1."""
    minutes: float | None = None
    """The budget that `progress` refers to, if it is one of time."""
    clock: float = 0.0
    """The run's wall-clock seconds so far."""
    natural_steps: int | None = None
    """Without a budget: the length that was settled when validation stopped improving."""
    validated_step: int = 0
    validated_progress: float = 0.0
    stale: int = 0
    """Validations since the last clear improvement."""
    best_error: float | None = None
    best_step: int = 0
    log_bytes: int = 0


def read_state(run: Run, level: int) -> State:
    file = WeightFile.read(run.path(level, CHECKPOINT))
    return State(**file.note) if file else State()


def save(path: Path, model: nn.Module, optimiser: Optimizer, note: object, best: Mapping[str, Tensor]) -> None:
    groups = {"model": model.state_dict(), "best": best} | optimiser.state_dict()["state"]
    tensors = {f"{group}/{name}": value for group, members in groups.items() for name, value in members.items()}
    WeightFile(tensors, note).write(path)


def restore(path: Path, model: nn.Module, optimiser: Optimizer) -> tuple[Any, dict[str, Tensor]] | None:
    """Load the model and the optimiser, and return the note and the best weights; None without a checkpoint."""
    if (file := WeightFile.read(path)) is None:
        return None
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in file.tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = value
    try:
        model.load_state_dict(groups["model"])
    except RuntimeError as error:
        raise F2FError(
            f"{path} does not fit the model. If its code has changed, restore that or start anew."
        ) from error
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
        for name, value in groups[str(index)].items():
            # In its parameter's memory layout, as in an unbroken run: fused optimisers rely on that.
            moments[index][name] = torch.empty_like(parameter).copy_(value) if value.ndim else value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return file.note, groups["best"]
