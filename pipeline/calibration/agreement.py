"""How well the head's instances from reduced features agree with those from whole ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from f2f.core.instances import Instances
from f2f.core.matching import THRESHOLDS, Truth, average_precision, match
from f2f.pipeline.detectors.base import Limits
from f2f.storage.records import Agreement, Quality

LIGHT_HEAD = Limits(candidates=150, min_score=0.2, detections=20)
"""The head's limits when agreement is measured."""
_LOST_SHARE = 0.1
"""Of a class's objects. So a class with fewer than ten must keep them all."""
_LEAST_SPREAD = 8
"""Of one object's AP. A handful of objects can agree by chance, and then show none."""


@dataclass(frozen=True)
class Outcome:
    agreement: Agreement
    ap_standard_error: float
    lost_classes: list[str]
    """Those of which too many objects are no longer present, or have changed class. Pooled AP hides a rare one."""

    @classmethod
    def of(cls, found: Sequence[Instances], expected: Sequence[Instances]) -> Outcome:
        """`expected` must hold an object that the detector is sure of."""
        truths = list(map(Truth.from_detections, expected))
        matches = list(map(match, found, truths))
        curve, objects = average_precision(matches), sum(frame.objects for frame in matches)
        assert curve is not None
        by_object = np.concatenate([(frame.outcomes == 1).mean(0)[frame.outcomes[0] == 1] for frame in matches])
        spread = max(100 * by_object.std() if len(by_object) else 0, _LEAST_SPREAD)
        seen, lost = Counter[str](), Counter[str]()
        for instances, truth in zip(found, truths):
            for mask in truth.required:
                seen[truth.classes[mask]] += 1
                kept = any(item.present and truth.ious(item, [mask])[0] >= THRESHOLDS[0] for item in instances)
                lost[truth.classes[mask]] += not kept
        return cls(
            Agreement(ap50=round(curve[0], 2), ap=round(curve.mean(), 2), frames=len(matches), objects=objects),
            spread / math.sqrt(objects),
            [name for name in seen if lost[name] > _LOST_SHARE * seen[name]],
        )


class Target(NamedTuple):
    ap50: float
    ap: float

    def met_by(self, outcome: Outcome, standard_errors: float) -> bool:
        """AP must clear the target by a margin, or the frames that were not looked at would often fall below it."""
        agreement, margin = outcome.agreement, standard_errors * outcome.ap_standard_error
        return agreement.ap50 >= self.ap50 and agreement.ap - margin >= self.ap and not outcome.lost_classes


TARGETS: dict[Quality, Target] = {"small": Target(97, 80), "standard": Target(99, 88), "high": Target(99, 94)}


def sure_objects(frames: Sequence[Instances]) -> int:
    return sum(len(Truth.from_detections(found).required) for found in frames)
