"""Checking a frame's coded features against its uncompressed ones, and coding it better if they fall short."""

import torch
from torch import Tensor

from f2f.pipeline.detectors.base import Pyramid
from f2f.pipeline.detectors.boxes import Boxes
from f2f.storage.codec import dequantise, finest_step, quantise
from f2f.storage.pyramid import PyramidShape
from f2f.storage.records import Calibration, Setting

_BACKGROUND_WEIGHT = 0.02
_FINEST = 1 / 8
"""Of the calibrated step. A blank frame has no contrast to serve, and would ask for ever finer ones."""


def checked_level(shape: PyramidShape) -> int:
    """It stands for the pyramid. P3 sees small and large objects and is quick to check, but it must have every code."""
    return min(shape.levels, key=lambda level: (-shape.width(level), abs(level - 3)))


def restored(integers: Tensor, level: int, step: float, like: Tensor) -> Tensor:
    return dequantise(integers[None], level, torch.tensor(step))[..., : like.shape[2], : like.shape[3]]


def errors_by_code(codes: Pyramid, step: float, boxes: Boxes) -> tuple[Tensor, Tensor]:
    """Each code's squared error if it is rounded and if it is dropped, as a share of the frame's contrast."""
    planes = codes[level := checked_level(boxes.shape)]
    energy = _mean(planes.square(), boxes)
    rounding = restored(quantise(planes[0], level, step), level, step, planes) - planes
    contrast = (energy - _mean(planes, boxes).square()).sum().clamp(min=1e-12)
    return _mean(rounding.square(), boxes) / contrast, energy / contrast


def total_error(rounded: Tensor, dropped: Tensor, kept: int) -> float:
    return float(rounded[:kept].sum() + dropped[kept:].sum())


def sufficient_setting(codes: Pyramid, boxes: Boxes, start: Setting, calibration: Calibration) -> Setting:
    """`start` or, if this frame's error is past the limit, the first better one within it."""
    assert calibration.setting
    level = checked_level(boxes.shape)
    finest = max(calibration.setting.step * _FINEST, finest_step(codes[level][0], level))
    kept, step = start.codes, start.step
    rounded, dropped = errors_by_code(codes, step, boxes)
    while total_error(rounded, dropped, kept) > calibration.error_limit:
        if dropped[kept:].sum() > rounded[:kept].sum():
            kept = min(kept + calibration.model_codes, len(rounded))
        elif step / 2**0.5 > 0.99 * finest:
            step /= 2**0.5
            rounded, dropped = errors_by_code(codes, step, boxes)
        else:
            break
    return Setting(codes=kept, step=step)


def _mean(planes: Tensor, boxes: Boxes) -> Tensor:
    """By code, over the cells; those near objects count most."""
    weight = boxes.region_mask(checked_level(boxes.shape)).to(planes) + _BACKGROUND_WEIGHT
    return (planes * weight).sum((0, 2, 3), dtype=torch.float64) / weight.sum()
