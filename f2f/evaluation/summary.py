"""From one method's rows to its scores, with bootstrap intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from f2f.core.matching import Matches, area_by_steps
from f2f.evaluation.metrics import cityscapes, coco
from f2f.evaluation.truth import ALL, BOX, COCO, MEASURES, MOVING, POOLED

_RESAMPLES = 200


def summarise(
    predictions: np.ndarray, windows: np.ndarray, blocks: np.ndarray, classes: Sequence[str] | None, masks: bool = True
) -> dict[str, Any]:
    """Means are over the classes that have true objects; with none, a score is None.

    Args:
        blocks: For each window, the number of the group that it is resampled with.
        classes: Of the true labels. Without them, classes are pooled and AP is uninterpolated.
        masks: Whether the truth has masks. With only boxes, every score of masks is None.
    """
    ranked = predictions[np.argsort(-predictions["score"], kind="stable")]
    by_class = {name: ranked[ranked["class"] == index] for index, name in enumerate(classes or [POOLED])}

    def curves(rule: int, weights: np.ndarray) -> dict[str, np.ndarray]:
        found = {}
        for (name, rows), objects in zip(by_class.items(), weights @ windows["objects"][:, :, rule]):
            outcomes, times = rows["outcomes"][:, rule].T, weights[rows["window"]]
            objects *= masks or rule == BOX
            if objects and rule in (COCO, BOX):
                found[name] = coco.average_precision(Matches(rows["score"], outcomes, objects))
            elif objects:
                counts = times * (outcomes == 1), times * (outcomes >= 0)
                area = cityscapes.area_by_trapezoids(*counts, rows["score"]) if classes else area_by_steps(*counts)
                found[name] = 100 * area / objects
        return found

    def headline(weights: np.ndarray) -> dict[str, Any]:
        shared, either = np.tensordot(weights, windows["pixels"], 1)
        return _ap(list(curves(ALL, weights).values())) | {
            "iou": _mean(100 * shared[either > 0] / either[either > 0]) if masks else None
        }

    once, count, random = np.ones(len(windows), np.int64), blocks.max() + 1, np.random.default_rng(0)
    draws = [
        headline(random.multinomial(count, np.full(count, 1 / count))[blocks]) for _ in range(_RESAMPLES * (count > 1))
    ]
    by_coco, moving = _ap(list(curves(COCO, once).values())), _ap(list(curves(MOVING, once).values()))
    of_masks, of_boxes = curves(ALL, once), curves(BOX, once)
    return (
        headline(once)
        | _box_ap(list(of_boxes.values()))
        | {
            "classes": {
                name: _ap([of_masks[name]] if masks else []) | _box_ap([curve])
                for name, curve in of_boxes.items()
                if name in of_masks or not masks
            },
            "coco_ap50": by_coco["ap50"],
            "coco_ap": by_coco["ap"],
            "moving": moving | {"objects": int(windows["objects"][:, :, MOVING].sum())},
            "intervals": {key: _interval([draw[key] for draw in draws]) for key in ("ap50", "ap", "iou")},
            **{name: _mean(values[~np.isnan(values) & masks]) for name, values in zip(MEASURES, windows["measures"].T)},
        }
    )


def _ap(curves: Sequence[np.ndarray]) -> dict[str, Any]:
    if not curves:
        return {"ap50": None, "ap": None, "curve": None}
    curve = np.mean(curves, axis=0)
    return {"ap50": _mean(curve[:1]), "ap": _mean(curve), "curve": curve.round(3).tolist()}


def _box_ap(curves: Sequence[np.ndarray]) -> dict[str, Any]:
    return {f"box_{key}": value for key, value in _ap(curves).items()}


def _mean(values: np.ndarray) -> float | None:
    return round(float(values.mean()), 9) if len(values) else None


def _interval(values: Sequence[float | None]) -> list[float] | None:
    known = [value for value in values if value is not None]
    return np.percentile(known, [2.5, 97.5]).round(3).tolist() if known else None
