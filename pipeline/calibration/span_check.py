"""Checking the masks of a stretch of a clip before it is stored. A calibration speaks only for its own cameras."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from f2f.pipeline.calibration.agreement import Target, sure_objects
from f2f.pipeline.calibration.trial import Sample, Trial
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.scout import Scout
from f2f.storage.records import Agreement, Calibration, Setting

_FINER = (2**-0.5, 2**-1, 2**-1.5, 2**-2, 2**-3, 2**-4, 2**-5)
"""The factors on the calibrated step that are tried in turn."""
_WITH_ALL_CODES = 2**-1.5
"""From this factor on, the fault may be objects that the leading codes do not show, so all codes look for them."""
COARSEST = 4
"""The largest factor on it that codes too large for the stored integers are granted."""
_STANDARD_ERRORS = 1.5
_MOST_FRAMES = 8


class SpanCoding(NamedTuple):
    setting: Setting
    leading: int
    """How many codes find the objects, and are kept everywhere."""
    agreement: Agreement | None
    """None if the frames that were checked hold no object."""


def checked_positions(frames: int) -> list[int]:
    """Spread evenly through a span."""
    count = min(round(math.sqrt(frames) / 2), _MOST_FRAMES) or 1
    return [int((number + 0.5) * frames / count) for number in range(count)]


def sufficient_coding(
    samples: Sequence[Sample], head: Head, scout: Callable[[int], Scout], calibration: Calibration, target: Target
) -> SpanCoding:
    """The calibrated setting or the first finer one whose masks meet the target; failing that, the best of them."""
    assert calibration.setting
    usual, leading = calibration.setting, calibration.model_codes
    trial, tried = Trial(head, scout(leading), samples), []
    finest = min(trial.finest_step, COARSEST * usual.step)
    if not sure_objects([sample.expected for sample in samples]):
        return SpanCoding(usual, leading, None)
    for factor in (1, *_FINER):
        if factor == _WITH_ALL_CODES:
            leading = samples[0].channels
            trial = Trial(head, scout(leading), samples)
        step = round(max(usual.step * factor, finest), 6)
        setting = Setting(codes=max(trial.setting(step)[0].codes if factor < 1 else 0, usual.codes), step=step)
        outcome = trial.outcome(setting)
        coding = SpanCoding(setting, leading, outcome.agreement)
        if target.met_by(outcome, _STANDARD_ERRORS):
            return coding
        tried.append((outcome.agreement.ap, coding))
    return max(tried, key=lambda pair: pair[0])[1]
