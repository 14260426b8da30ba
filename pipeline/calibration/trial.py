"""Trying codec settings on a few frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from f2f.core import hardware
from f2f.core.instances import Instances
from f2f.pipeline.calibration.agreement import Outcome
from f2f.pipeline.calibration.coding import quantised
from f2f.pipeline.calibration.spot_check import checked_level, errors_by_code, restored, total_error
from f2f.pipeline.detectors.base import Head, Pyramid, cut_tiles
from f2f.pipeline.detectors.boxes import Boxes
from f2f.storage.arrays import coded_array
from f2f.storage.codec import finest_step
from f2f.storage.records import Setting

_HEADROOM = 1.2
"""In the stored integers' range, for the frames that were not looked at."""
_DROPPED_SHARE = 0.1
"""Trailing codes are dropped while that adds less than this share to the rounding error."""


@dataclass(frozen=True)
class Sample:
    """A frame's codes, as float16 on the host since they are large, and the instances that they should give."""

    kept: Pyramid
    expected: Instances

    @classmethod
    def of(cls, codes: Pyramid, expected: Instances) -> Sample:
        return cls({level: planes.half().cpu() for level, planes in codes.items()}, expected)

    def codes(self, count: int | None = None, levels: Sequence[int] = ()) -> Pyramid:
        return {level: self.kept[level][:, :count].to(hardware.device()).float() for level in levels or self.kept}


class Trial:
    """`head` reads all the codes. Those that `finder` reads are kept everywhere, and the others near its objects."""

    def __init__(self, head: Head, finder: Head, samples: Sequence[Sample], each: hardware.Map = map) -> None:
        assert finder.codes
        self._head, self._leading, self._samples, self._each = head, finder.codes, samples, each
        self._seen = list(each(lambda sample: finder.boxes(sample.codes(finder.codes), sample.expected.size), samples))
        self._shape, self._channels = head.shape, max(head.shape.channels)

    @property
    def finest_step(self) -> float:
        """Below it, the largest codes would come close to the end of the stored integers' range."""
        leading = (pair for sample in self._samples for pair in sample.codes(self._leading).items())
        return _HEADROOM * max(finest_step(planes[0], level) for level, planes in leading)

    def setting(self, step: float) -> tuple[Setting, float]:
        """The codes worth keeping at a step, and the error that the worse-served frames then have."""
        checked = (sample.codes(levels=[checked_level(self._shape)]) for sample in self._samples)
        errors = [errors_by_code(codes, step, seen) for codes, seen in zip(checked, self._seen)]
        counts = [*range(self._leading, self._channels, self._leading), self._channels]
        totals = np.array([[total_error(*pair, count) for pair in errors] for count in counts])
        typical = np.median(totals, axis=1)
        choice = np.argmax(typical <= typical[-1] * (1 + _DROPPED_SHARE))
        return Setting(codes=counts[choice], step=step), float(np.quantile(totals[choice], 0.9))

    def outcome(self, setting: Setting) -> Outcome:
        found = list(self._each(partial(self._stored_instances, setting), self._samples, self._seen))
        return Outcome.of(found, [sample.expected for sample in self._samples])

    def bytes_per_pixel(self, setting: Setting) -> float:
        size, frames = 0, list(zip(self._samples, self._seen))[::3]
        for sample, seen in frames:
            for level, integers in self._quantised(sample, setting, seen).items():
                array = coded_array(1, self._shape.width(level), self._leading, sample.kept[level].shape[2:])
                size += len(array.encode(integers[None].numpy(force=True)))
        return round(size / sum(math.prod(seen.size) for _, seen in frames), 3)

    def _stored_instances(self, setting: Setting, sample: Sample, seen: Boxes) -> Instances:
        stored = {}
        for level, integers in self._quantised(sample, setting, seen).items():
            codes = restored(integers, level, setting.step, sample.kept[level])
            stored[level] = F.pad(codes, (0, 0, 0, 0, 0, self._shape.width(level) - codes.shape[1]))
        return self._head(stored, seen.size)

    def _quantised(self, sample: Sample, setting: Setting, seen: Boxes) -> dict[int, torch.Tensor]:
        codes = sample.codes(setting.codes)
        leading = {level: planes[:, : self._leading] for level, planes in codes.items()}
        return quantised(leading, lambda level, tiles, span: cut_tiles(codes[level], tiles)[:, span], setting, seen)
