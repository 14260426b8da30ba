"""Checking the masks of a stretch of a clip before it is stored. A calibration speaks only for its own cameras."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from f2f.pipeline.calibration.agreement import Target, sure_objects
from f2f.pipeline.calibration.trial import Sample, Trial
from f2f.pipeline.detectors.base import Head
from f2f.storage.records import Agreement, Calibration, Setting

_LADDER = {1: 1.5, 2**-1: 1, 2**-2: 0.5, 2**-3: 0, 2**-4: 0, 2**-5: 0}
"""The factors on the calibrated step that are tried in turn, each with its margin in standard errors.

The margin falls because bytes rise steeply, and a handful of objects could never clear it.
"""
_FURTHER = 2**-0.5
"""On the first finer step that passes, since the first of several tries on a few frames often passes by luck."""
_WITH_ALL_CODES = 2**-2
"""Objects that are still lost at this factor may not show in the leading codes, so then all codes look for them."""
COARSEST = 4
"""The largest factor on it that codes too large for the stored integers are granted."""
_MOST_FRAMES = 8
ENOUGH_OBJECTS = 24


class SpanCoding(NamedTuple):
    setting: Setting
    leading: int
    """How many codes find the objects, and are kept everywhere."""
    agreement: Agreement | None
    """None if the frames that were checked hold no object."""


def checked_positions(frames: int) -> list[int]:
    """Spread evenly through a span."""
    count = min(round(math.sqrt(frames)), frames // 3, _MOST_FRAMES) or 1
    return [int((number + 0.5) * frames / count) for number in range(count)]


def sufficient_coding(
    samples: Sequence[Sample], head: Head, finder: Callable[[int], Head], calibration: Calibration, target: Target
) -> SpanCoding:
    """The calibrated setting if its masks meet the target, or a finer one that does; failing that, the best of them."""
    assert calibration.setting
    usual, leading = calibration.setting, calibration.model_codes
    if not sure_objects([sample.expected for sample in samples]):
        return SpanCoding(usual, leading, None)
    trial, tried = Trial(head, finder(leading), samples), []
    finest = min(trial.finest_step, COARSEST * usual.step)
    for factor, standard_errors in _LADDER.items():
        step = round(max(usual.step * factor, finest), 6)
        setting = Setting(codes=max(trial.setting(step)[0].codes if factor < 1 else 0, usual.codes), step=step)
        outcome = trial.outcome(setting)
        if target.met_by(outcome, standard_errors):
            step = round(max(step * _FURTHER, finest), 6) if factor < 1 else step
            return SpanCoding(Setting(codes=setting.codes, step=step), leading, outcome.agreement)
        tried.append((outcome.agreement.ap, SpanCoding(setting, leading, outcome.agreement)))
        if factor == _WITH_ALL_CODES and outcome.lost_classes:
            leading = max(head.shape.channels)
            trial = Trial(head, finder(leading), samples)
    return max(tried, key=lambda pair: pair[0])[1]
