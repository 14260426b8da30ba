"""COCO's average precision, by pycocotools. It is fed an image at a time, so that no mask has to be kept."""

import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from itertools import count
from typing import Any

import numpy as np

from f2f.core.instances import Instance, Mask
from f2f.core.matching import THRESHOLDS, Matches
from f2f.labels import rle

_ANY_AREA = [0, 1e10]


def match(
    ranked: Sequence[Instance],
    objects: Sequence[Mask],
    optional: Sequence[Mask],
    crowds: Sequence[Mask],
    size: tuple[int, int],
    box_of: Callable[[Mask], Sequence[float]] | None = None,
) -> Matches:
    """One class in one image. Predictions past COCO's hundredth are ignored, as are matches with `optional`.

    With `box_of`, the predictions' boxes are matched with those that it gives for the true masks.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def shape(mask: Mask, box: Sequence[float] | None = None) -> dict[str, Any]:
        if not box_of:
            return {"segmentation": rle.encode(mask, size)}
        left, top, right, bottom = box or box_of(mask)
        return {"bbox": [left, top, right - left, bottom - top]}

    def dataset(rows: Sequence[dict[str, Any]]) -> Any:
        coco, fixed = COCO(), {"image_id": 0, "category_id": 0, "iscrowd": 0, "area": 1}
        coco.dataset = {
            "images": [{"id": 0, "height": size[0], "width": size[1]}],
            "categories": [{"id": 0}],
            "annotations": [
                fixed | fields | {"id": id_}
                for id_, fields in zip(count(1), rows)  # it takes an id of 0 for "unmatched"
            ],
        }
        coco.createIndex()
        return coco

    outcomes = np.full((len(THRESHOLDS), len(ranked)), -1, np.int8)
    if ranked:
        kinds: list[tuple[Sequence[Mask], dict[str, Any]]] = [
            (objects, {}),
            (optional, {"area": -1}),
            (crowds, {"iscrowd": 1}),
        ]
        with redirect_stdout(io.StringIO()):
            truth = dataset([shape(mask) | fields for masks, fields in kinds for mask in masks])
            predicted = dataset([shape(item.mask, item.box) | {"score": item.score} for item in ranked])
            evaluator = COCOeval(truth, predicted, "bbox" if box_of else "segm")
            evaluator.params.areaRng = [_ANY_AREA]
            evaluator.evaluate()
        (image,) = evaluator.evalImgs
        outcomes[:, : len(image["dtIds"])] = np.where(image["dtIgnore"], -1, image["dtMatches"] > 0)
    return Matches(np.array([item.score for item in ranked]), outcomes, len(objects))


def average_precision(matches: Matches) -> np.ndarray:
    """At each IoU threshold, from 0 to 100, for all of one class's matches as one image."""
    from pycocotools.cocoeval import COCOeval

    evaluator = COCOeval()
    settings = evaluator._paramsEval = evaluator.params
    settings.imgIds, settings.catIds, settings.areaRng, settings.maxDets = [0], [0], [_ANY_AREA], [len(matches.scores)]
    hit, ignored = matches.outcomes == 1, matches.outcomes < 0
    evaluator.evalImgs = [
        {"dtScores": matches.scores, "dtMatches": hit, "dtIgnore": ignored, "gtIgnore": np.zeros(matches.objects, bool)}
    ]
    with redirect_stdout(io.StringIO()):
        evaluator.accumulate()
    return 100 * evaluator.eval["precision"].mean(axis=1).ravel()
