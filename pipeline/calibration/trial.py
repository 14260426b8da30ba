"""Trying codec settings on frames that the basis has not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from f2f.pipeline.calibration.coding import quantised
from f2f.pipeline.calibration.spot_check import errors_by_code, restored, total_error
from f2f.pipeline.detector.backbone import Pyramid, cut_tiles
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.scoring import Truth, average_precision, match
from f2f.pipeline.detector.scout import Scout, Sightings
from f2f.pipeline.detector.weights import Weights
from f2f.storage.arrays import coded_array
from f2f.storage.basis import Basis
from f2f.storage.records import Agreement, Setting

LIGHT_HEAD = {"proposals": 150, "min_score": 0.2, "detections": 20}
"""The head's limits when agreement is measured."""

_DROPPED_SHARE = 0.1
"""Trailing codes are dropped while that adds less than this share to the rounding error."""


@dataclass(frozen=True)
class Outcome:
    agreement: Agreement
    ap_standard_error: float


@dataclass(eq=False)
class Trial:
    """`codes` are the frames' as a worker computing in `dtype` gets them; `detections` are from float32 features."""

    weights: Weights
    basis: Basis
    model_codes: int
    dtype: torch.dtype
    codes: Sequence[Pyramid]
    detections: Sequence[Instances]

    def __post_init__(self) -> None:
        scout = Scout(self.weights, self.dtype, self.basis, self.model_codes)
        self._frames = [(codes, scout(codes, found.size)) for codes, found in zip(self.codes, self.detections)]

    def setting(self, step: float) -> tuple[Setting, float]:
        """The codes worth keeping at a step, and the error that the worse-served frames then have."""
        errors = [errors_by_code(codes, step, seen) for codes, seen in self._frames]
        counts = [*range(self.model_codes, self.basis.channels, self.model_codes), self.basis.channels]
        totals = np.array([[total_error(*pair, count) for pair in errors] for count in counts])
        typical = np.median(totals, axis=1)
        choice = np.argmax(typical <= typical[-1] * (1 + _DROPPED_SHARE))
        return Setting(codes=counts[choice], step=step), float(np.quantile(totals[choice], 0.9))

    def outcome(self, setting: Setting) -> Outcome:
        head, matches = Head(self.weights, self.dtype, self.basis, setting.codes, LIGHT_HEAD), []
        for (codes, seen), found in zip(self._frames, self.detections):
            integers = self._quantised(codes, setting, seen)
            stored = {level: restored(integers[level], level, setting.step, codes[level]) for level in codes}
            matches.append(match(head(stored, found.size), Truth.from_detections(found)))
        curve, objects = average_precision(matches), sum(frame.objects for frame in matches)
        assert curve is not None
        by_object = np.concatenate([(frame.outcomes == 1).mean(0)[frame.outcomes[0] == 1] for frame in matches])
        return Outcome(
            Agreement(ap50=round(curve[0], 2), ap=round(curve.mean(), 2), frames=len(matches), objects=objects),
            100 * by_object.std() / math.sqrt(len(by_object)) if len(by_object) else 0,
        )

    def bytes_per_pixel(self, setting: Setting) -> float:
        size, frames = 0, self._frames[::3]
        for codes, seen in frames:
            for level, integers in self._quantised(codes, setting, seen).items():
                array = coded_array(1, self.basis.channels, self.model_codes, codes[level].shape[2:])
                size += len(array.encode(integers[None].numpy(force=True)))
        return round(size / sum(math.prod(seen.size) for _, seen in frames), 3)

    def _quantised(self, codes: Pyramid, setting: Setting, seen: Sightings) -> dict[int, torch.Tensor]:
        leading = {level: planes[:, : self.model_codes] for level, planes in codes.items()}
        return quantised(leading, lambda level, tiles, span: cut_tiles(codes[level], tiles)[:, span], setting, seen)
