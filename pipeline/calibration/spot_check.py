"""Checking a frame's coded features against its uncompressed ones, and coding it better if they fall short."""

import torch
from torch import Tensor

from f2f.pipeline.detector.backbone import Pyramid
from f2f.pipeline.detector.scout import Sightings
from f2f.storage.codec import dequantise, finest_step, quantise
from f2f.storage.records import Calibration, Setting

CHECKED_LEVEL = 3
"""It stands for the pyramid: it sees small and large objects, and is quick to check."""
_BACKGROUND_WEIGHT = 0.02
_FINEST = 1 / 8
"""Of the calibrated step. A blank frame has no contrast to serve, and would ask for ever finer ones."""


def restored(integers: Tensor, level: int, step: float, like: Tensor) -> Tensor:
    return dequantise(integers[None], level, torch.tensor(step))[..., : like.shape[2], : like.shape[3]]


def errors_by_code(codes: Pyramid, step: float, sightings: Sightings) -> tuple[Tensor, Tensor]:
    """Each code's squared error if it is rounded and if it is dropped, as a share of the frame's contrast."""
    planes = codes[CHECKED_LEVEL]
    energy = _mean(planes.square(), sightings)
    rounding = restored(quantise(planes[0], CHECKED_LEVEL, step), CHECKED_LEVEL, step, planes) - planes
    contrast = (energy - _mean(planes, sightings).square()).sum().clamp(min=1e-12)
    return _mean(rounding.square(), sightings) / contrast, energy / contrast


def total_error(rounded: Tensor, dropped: Tensor, kept: int) -> float:
    return float(rounded[:kept].sum() + dropped[kept:].sum())


def sufficient_setting(codes: Pyramid, sightings: Sightings, start: Setting, calibration: Calibration) -> Setting:
    """`start` or, if this frame's error is past the limit, the first better one within it."""
    assert calibration.setting
    finest = max(calibration.setting.step * _FINEST, finest_step(codes[CHECKED_LEVEL][0], CHECKED_LEVEL))
    kept, step = start.codes, start.step
    rounded, dropped = errors_by_code(codes, step, sightings)
    while total_error(rounded, dropped, kept) > calibration.error_limit:
        if dropped[kept:].sum() > rounded[:kept].sum():
            kept = min(kept + calibration.model_codes, len(rounded))
        elif step / 2**0.5 > 0.99 * finest:
            step /= 2**0.5
            rounded, dropped = errors_by_code(codes, step, sightings)
        else:
            break
    return Setting(codes=kept, step=step)


def _mean(planes: Tensor, sightings: Sightings) -> Tensor:
    """By code, over the cells; those near objects count most."""
    weight = sightings.near(CHECKED_LEVEL).to(planes) + _BACKGROUND_WEIGHT
    return (planes * weight).sum((0, 2, 3), dtype=torch.float64) / weight.sum()
