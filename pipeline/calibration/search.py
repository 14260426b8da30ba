"""Choosing the fewest codes for the forecaster, and the smallest codec setting, whose masks still agree."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch

from f2f.core import hardware
from f2f.core.instances import Instances
from f2f.pipeline.calibration.agreement import LIGHT_HEAD, TARGETS, Outcome, Target, sure_objects
from f2f.pipeline.calibration.coding import fast_head
from f2f.pipeline.calibration.fit import fit_basis
from f2f.pipeline.calibration.trial import Sample, Trial
from f2f.pipeline.detectors.base import Detector, Head
from f2f.pipeline.sources.sizes import size_of
from f2f.storage.basis import Basis
from f2f.storage.records import Calibration, Codec, Quality

_MODEL_CODES = (16, 32, 48, 64, 96, 128, 192)
_MODEL_TARGET = Target(97, 80)
"""For the codes that the forecaster reads. A forecast's own error is far larger."""
_STEPS = [round(0.16 * 2 ** (-rung / 3), 5) for rung in range(20)]
"""Coarsest first. The basis scales the codes of every detector to a total variance of 1."""
_CAUTIOUS_STEP = 0.01
_FEWEST_OBJECTS = 10
_STANDARD_ERRORS = 2
_ERROR_MARGIN = 1.25
_FLOAT16_BYTES = 1.8


def calibrate(
    detector: Detector, frames: Sequence[np.ndarray], codec: Codec, quality: Quality, like: tuple[Basis, int] | None
) -> tuple[Basis, Calibration]:
    """Fit a basis on every third frame, count the forecaster's codes on all, and choose a setting on the others.

    `like` is a basis and its number of model codes, to keep. Agreement outranks speed, then size: if no setting
    reaches the target, the backbone is tried in float32, and then the store keeps float16 features.
    """
    with hardware.repeatable() as each:
        exact, head = detector.backbone(torch.float32), detector.head(torch.float32, limits=LIGHT_HEAD)
        basis = like[0] if like else fit_basis(exact, head, frames[::3], each)
        expected = list(each(lambda frame: head(exact(frame), size_of(frame)), frames))

        @cache
        def samples(dtype: torch.dtype) -> list[Sample]:
            backbone = detector.backbone(dtype, basis)
            return list(each(lambda frame, found: Sample.of(backbone(frame), found), frames, expected))

        fast = hardware.fast_dtype()
        model_codes = like[1] if like else _model_codes(detector, basis, samples(fast), each)
        for dtype in dict.fromkeys([fast, torch.float32]) if codec == "auto" else ():
            held_out = [sample for index, sample in enumerate(samples(dtype)) if index % 3]
            finder = fast_head(detector, dtype, basis, model_codes)
            trial = Trial(detector.head(dtype, basis, limits=LIGHT_HEAD), finder, held_out, each)
            objects = sure_objects([sample.expected for sample in held_out])
            if coded := _coarsest(trial, model_codes, TARGETS[quality] if objects >= _FEWEST_OBJECTS else None):
                return basis, coded.model_copy(update={"needs_float32": dtype != fast})
    return basis, Calibration(
        model_codes=model_codes,
        setting=None,
        needs_float32=True,  # whoever gets float16 expects the stock features, which bfloat16 does not give
        error_limit=0,
        agreement=None,
        bytes_per_pixel=_FLOAT16_BYTES * sum(basis.shape.width(level) * 4**-level for level in basis.shape.levels),
    )


def _model_codes(detector: Detector, basis: Basis, samples: Sequence[Sample], each: hardware.Map) -> int:
    """The fewest leading codes from which the head still finds every class. With little to go by, all of them.

    The frames cannot speak for a class that they do not show, so there is also a code for each that the detector knows.
    """

    def found(head: Head, count: int, sample: Sample) -> Instances:
        return head(sample.codes(count), sample.expected.size)

    whole = detector.head(hardware.fast_dtype(), basis, limits=LIGHT_HEAD)
    untrained = each(lambda sample: whole.untrained_labels(sample.codes(), sample.expected.size), samples[::3])
    classes = len(set(range(1, len(detector.classes))) - set.intersection(*untrained))
    expected, channels = [sample.expected for sample in samples], max(basis.shape.channels)
    for count in _MODEL_CODES if sure_objects(expected) >= _FEWEST_OBJECTS else ():
        if classes <= count < channels:
            head = detector.head(hardware.fast_dtype(), basis, count, LIGHT_HEAD)
            if _MODEL_TARGET.met_by(Outcome.of(list(each(partial(found, head, count), samples)), expected), 0):
                return count
    return channels


def _coarsest(trial: Trial, model_codes: int, target: Target | None) -> Calibration | None:
    outcome = cache(lambda step: trial.outcome(trial.setting(step)[0]))
    finest = trial.finest_step
    step, agreement, steps = max(_CAUTIOUS_STEP, round(finest, 5)), None, [step for step in _STEPS if step >= finest]
    if target:
        rung = bisect_left(steps, True, key=lambda step: target.met_by(outcome(step), _STANDARD_ERRORS))
        if rung == len(steps):
            return None
        step, agreement = steps[rung], outcome(steps[rung]).agreement
    setting, error = trial.setting(step)
    return Calibration(
        model_codes=model_codes,
        setting=setting,
        error_limit=float(f"{error * _ERROR_MARGIN:.3g}"),
        agreement=agreement,
        bytes_per_pixel=trial.bytes_per_pixel(setting),
    )
