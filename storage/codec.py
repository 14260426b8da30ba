"""Codes to integers and back: a 4x4 cosine transform of each code's plane, then rounding.

The head pools over cells, so it forgives fine-grained error far more than smooth error. Higher frequencies
therefore get coarser steps. The decoder needs only the step: where the encoder saves bits, it leaves no trace
in the format.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.errors import F2FError
from f2f.storage.layout import TILE, ZERO
from f2f.storage.pyramid import for_level

_TILT = 0.4
"""A coefficient's step is 1 + _TILT * (its vertical + horizontal frequency) times the level's."""
_LEVEL_STEP = {2: 1.0, 3: 0.75, 4: 0.5}
"""A cell of a coarse level weighs more with the head, and there are few of them."""
_BACKGROUND = 4
"""Away from objects, only every fourth integer is used."""
_DEAD_ZONE = 0.12
"""Rounding leans this far towards zero, which saves more bits than it adds error."""
_LARGEST = 32_000

_index = torch.arange(TILE, dtype=torch.float64)
_cosines = F.normalize(torch.cos(math.pi * _index[:, None] * (_index + 0.5) / TILE), dim=1)
_patterns = torch.kron(_cosines, _cosines)
_steps = 1 + _TILT * (_index[:, None] + _index).reshape(-1, 1)


class RangeError(F2FError):
    """Codes are too large for the stored integers at the step that was asked for."""


def patterns(level: int) -> Tensor:
    """What one unit of each coefficient adds to a tile at a step of 1: float32 (16 coefficients, 16 cells)."""
    return (_patterns * _steps * for_level(_LEVEL_STEP, level)).float()


def quantise(codes: Tensor, level: int, step: float, region: Tensor | None = None) -> Tensor:
    """Codes (count, height, width) to int16 (16, count, height / 4, width / 4), on the codes' device.

    `region` (height, width) is true on and around objects. Without it, the whole frame gets the fine step.
    """
    height, width = codes.shape[1:]
    tiles = F.pad(codes, (0, -width % TILE, 0, -height % TILE), mode="replicate")
    tiles = tiles.unflatten(1, (-1, TILE)).unflatten(3, (-1, TILE)).permute(2, 4, 0, 1, 3)
    forward = (_patterns / (_steps * for_level(_LEVEL_STEP, level) * step)).to(codes)
    exact = (forward @ tiles.reshape(TILE * TILE, -1)).view(-1, *tiles.shape[2:])
    if not max(abs(extreme) for extreme in exact.aminmax()) < _LARGEST:  # NaN fails the comparison too
        raise RangeError("Its features lie far outside the store's calibration. Extract it into a store of its own.")
    stride = torch.ones(1).to(codes)
    if region is not None:
        stride = _BACKGROUND - (_BACKGROUND - 1) * F.max_pool2d(region[None].to(codes), TILE, ceil_mode=True)
    exact /= stride
    return exact.add_(exact.sign(), alpha=-_DEAD_ZONE).round_().mul_(stride).add_(ZERO).to(torch.int16)


def finest_step(codes: Tensor, level: int) -> float:
    """One at which `quantise` can still hold these codes. No coefficient is larger than its tile's norm."""
    return (
        TILE
        * float(F.avg_pool2d(codes.square(), TILE, ceil_mode=True).max().sqrt())
        / for_level(_LEVEL_STEP, level)
        / _LARGEST
    )


def dequantise(integers: Tensor, level: int, step: Tensor) -> Tensor:
    """int16 (frames, 16, count, rows, columns) and a step a frame, to float32 (frames, count, 4 rows, 4 columns)."""
    frames, _, count, rows, columns = integers.shape
    scaled = (patterns(level) * step.view(-1, 1, 1)).to(integers.device)
    with torch.autocast(integers.device.type, enabled=False):
        tiles = integers.flatten(2).float().sub_(ZERO).mT @ scaled
    # Seen as one 16-byte number, each row of a tile moves in one piece.
    lines = tiles.view(torch.complex128).view(frames, count, rows, columns, TILE).transpose(3, 4).flatten()
    return lines.view(torch.float32).view(frames, count, rows * TILE, columns * TILE)


def to_float16(features: Tensor) -> Tensor:
    rounded = features.half()
    if not rounded.isfinite().all():
        raise F2FError("Its features do not fit float16. Check the detector's weights.")
    return rounded
