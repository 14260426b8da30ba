"""A researcher's own `nn.Module` as the model of a level."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.trainer.level_model import LevelModel, Prediction


class PlainModel(LevelModel):
    """`net` maps (batch, 4, channels, height, width) to (batch, channels, height, width). The state dict is its own."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, past: list[Tensor]) -> Prediction:
        name, inputs = type(self.net).__name__, torch.stack(past, 1).contiguous()
        with users_code(f"{name} failed on an input of shape {tuple(inputs.shape)}"):
            frame = self.net(inputs)
        if not isinstance(frame, Tensor) or frame.shape != past[-1].shape:
            given = tuple(frame.shape) if isinstance(frame, Tensor) else f"a {type(frame).__name__}"
            raise F2FError(f"{name} must return the next frame, of shape {tuple(past[-1].shape)}, not {given}.")
        return Prediction(frame.float())

    def prepare_training(self) -> None:
        self.to(hardware.device())  # its code may count on the usual memory layout

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.net.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.net.load_state_dict(*args, **kwargs)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turn a fault in it into an error that gives the line."""
    try:
        yield
    except (F2FError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        libraries = (*map(str, (Path(torch.__file__).parents[1], Path(traceback.__file__).parent)), "<")
        frames = traceback.extract_tb(error.__traceback__)[2:]  # past this function and its caller
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        line = f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""
        raise F2FError(f"{what}{line}. {type(error).__name__}: {error}") from error
