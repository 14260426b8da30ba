"""IDF1 (Ristani et al. 2016), by py-motmetrics."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

_LEAST_IOU = 0.5


class TrackedFrame(NamedTuple):
    true_ids: Sequence[Hashable]
    predicted_ids: Sequence[Hashable]
    ious: np.ndarray
    """(true, predicted)."""


def identity_counts(frames: Iterable[TrackedFrame]) -> np.ndarray:
    """One sequence's IDTP, IDFP and IDFN. They add up over sequences."""
    import motmetrics

    events, numbers, totals = motmetrics.MOTAccumulator(auto_id=True), dict[Hashable, int](), np.zeros(2)
    for true, predicted, ious in frames:
        totals += len(predicted), len(true)
        # A pair that never overlaps cannot be matched, so leaving it out changes nothing but the time.
        rows, columns = (np.flatnonzero((ious >= _LEAST_IOU).any(axis)).tolist() for axis in (1, 0))
        ids = (
            [numbers.setdefault((side, own[at]), len(numbers)) for at in kept]
            for side, (own, kept) in enumerate([(true, rows), (predicted, columns)])
        )
        events.update(*ids, np.where(ious >= _LEAST_IOU, 1 - ious, np.nan)[np.ix_(rows, columns)])
    matched = (
        motmetrics.metrics.create().compute(events, metrics=["idtp"], return_dataframe=False)["idtp"] if numbers else 0
    )
    return np.array([matched, *(totals - matched)])


def idf1(counts: np.ndarray) -> float | None:
    """From 0 to 100."""
    matched, extra, missed = counts.tolist()
    return round(200 * matched / (2 * matched + extra + missed), 9) if matched + missed else None
