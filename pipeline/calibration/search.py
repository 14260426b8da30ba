"""Choosing the smallest codec setting whose masks still agree with the uncompressed ones."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from f2f.pipeline.calibration.fit import fit_basis
from f2f.pipeline.calibration.spot_check import energy_by_code
from f2f.pipeline.calibration.trial import LIGHT_HEAD, Outcome, Trial
from f2f.pipeline.detector.backbone import Backbone, Pyramid
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.scoring import Truth
from f2f.pipeline.detector.scout import Sightings
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime import hardware
from f2f.storage.basis import Basis
from f2f.storage.layout import LEVELS
from f2f.storage.records import Calibration, Codec, Quality


class Target(NamedTuple):
    ap50: float
    ap: float

    def met_by(self, outcome: Outcome) -> bool:
        """AP must clear the target by two standard errors, or new footage would often fall below it."""
        return outcome.agreement.ap50 >= self.ap50 and outcome.agreement.ap - 2 * outcome.ap_standard_error >= self.ap


TARGETS: dict[Quality, Target] = {"small": Target(97, 80), "standard": Target(99, 88), "high": Target(99, 94)}

_MODEL_SHARE = 0.98
"""Of objects' variance, which the codes that the forecaster reads must hold. Forecasts miss far more than the rest."""
_MODEL_CODES = (16, 32, 48, 64, 96, 128)
_STEPS = [round(0.16 * 2 ** (-rung / 3), 5) for rung in range(15)]
"""Coarsest first. The basis scales the codes of every detector to a total variance of 1."""
_CAUTIOUS_STEP = _STEPS[-3]
_FEWEST_OBJECTS = 10
_ERROR_MARGIN = 1.25
_FLOAT16_BYTES = 1.8


def calibrate(
    weights: Weights, frames: Sequence[np.ndarray], codec: Codec, quality: Quality, like: tuple[Basis, int] | None
) -> tuple[Basis, Calibration]:
    """Fit a basis on every third frame and choose a setting on the others.

    `like` is a basis and its number of model codes, to keep. Agreement outranks speed, then size: if no setting
    reaches the target, the backbone is tried in float32, and then the store keeps float16 features.
    """
    exact, head = Backbone(weights, torch.float32), Head(weights, limits=LIGHT_HEAD)
    basis = like[0] if like else fit_basis(head, [(exact(frame), _size(frame)) for frame in frames[::3]])
    held_out = [frame for index, frame in enumerate(frames) if index % 3]
    codes, detections = [], []
    for frame in held_out:
        features = exact(frame)
        detections.append(head(features, _size(frame)))
        codes.append({level: basis.encode(planes, level) for level, planes in features.items()})
    model_codes = like[1] if like else _model_codes(codes, detections)

    for dtype in dict.fromkeys([hardware.fast_dtype(), torch.float32]) if codec == "auto" else ():
        computed = codes if dtype == torch.float32 else list(map(Backbone(weights, dtype, basis), held_out))
        if coded := _coarsest(Trial(weights, basis, model_codes, dtype, computed, detections), TARGETS[quality]):
            return basis, coded.model_copy(update={"needs_float32": dtype != hardware.fast_dtype()})
    return basis, Calibration(
        model_codes=model_codes,
        setting=None,
        needs_float32=True,  # whoever gets float16 expects the stock features, which bfloat16 does not give
        error_limit=0,
        agreement=None,
        bytes_per_pixel=_FLOAT16_BYTES * basis.channels * sum(4**-level for level in LEVELS),
    )


def _model_codes(codes: Sequence[Pyramid], detections: Sequence[Instances]) -> int:
    energy = torch.stack([energy_by_code(x, Sightings.of(found)) for x, found in zip(codes, detections)]).sum(0)
    enough = (count for count in _MODEL_CODES if energy[:count].sum() >= _MODEL_SHARE * energy.sum())
    return min(next(enough, _MODEL_CODES[-1]), len(energy))


def _coarsest(trial: Trial, target: Target) -> Calibration | None:
    outcome = cache(lambda step: trial.outcome(trial.setting(step)[0]))
    step, agreement = _CAUTIOUS_STEP, None
    if sum(len(Truth.from_detections(found).required) for found in trial.detections) >= _FEWEST_OBJECTS:
        rung = bisect_left(_STEPS, True, key=lambda step: target.met_by(outcome(step)))
        if rung == len(_STEPS):
            return None
        step, agreement = _STEPS[rung], outcome(_STEPS[rung]).agreement
    setting, error = trial.setting(step)
    return Calibration(
        model_codes=trial.model_codes,
        setting=setting,
        error_limit=float(f"{error * _ERROR_MARGIN:.3g}"),
        agreement=agreement,
        bytes_per_pixel=trial.bytes_per_pixel(setting),
    )


def _size(frame: np.ndarray) -> tuple[int, int]:
    return frame.shape[0], frame.shape[1]
