"""The coverage measures of Silberman et al. and Zhang et al., for one image. They ignore classes and scores."""

from collections.abc import Sequence

import numpy as np

from f2f.core.instances import Mask

MEASURES = ("mwcov", "mucov", "avgpr", "avgre", "avgfp", "avgfn", "inspr", "insre", "insf1")


def measures(true: Sequence[Mask], predicted: Sequence[Mask], size: tuple[int, int]) -> list[float]:
    """Shares from 0 to 100, and AvgFP and AvgFN as counts. A share of no instances is NaN."""
    ious = np.array([[a.iou(b) for b in predicted] for a in true]).reshape(len(true), len(predicted))
    best_true, best_predicted = ious.max(1, initial=0), ious.max(0, initial=0)
    precision, recall = _share(best_predicted >= 0.5), _share(best_true >= 0.5)
    either = np.nan_to_num(precision) + np.nan_to_num(recall)
    return [
        _share(best_true, [mask.area for mask in true]),
        _share(best_true),
        _share(_covered(predicted, true, size)),
        _share(_covered(true, predicted, size)),
        float((best_predicted == 0).sum()),
        float((best_true == 0).sum()),
        precision,
        recall,
        2 * precision * recall / either if either else 0.0 if true or predicted else np.nan,
    ]


def _share(values: np.ndarray, weights: Sequence[int] | None = None) -> float:
    return 100 * float(np.average(values, weights=weights)) if len(values) else np.nan


def _covered(masks: Sequence[Mask], others: Sequence[Mask], size: tuple[int, int]) -> np.ndarray:
    """For each mask, the share of its pixels that lie in any of the others."""
    union = Mask(0, 0, np.zeros(size, bool))
    for other in others:
        union.patch[other.window] |= other.patch
    return np.array([mask.overlap(union) / mask.area for mask in masks])
