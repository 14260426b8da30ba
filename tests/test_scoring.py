from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from f2f.core.instances import Instance, Instances, Mask
from f2f.core.matching import Truth, average_precision, match
from f2f.evaluation.truth import FrameTruth
from f2f.pipeline.calibration.agreement import TARGETS, Outcome


def square(top, left, side=12):
    return Mask(int(top), int(left), np.ones((side, side), bool))


def found(mask, score, name="thing"):
    return Instance.around(1, name, score, mask)


def ap50(predictions, truth):
    return average_precision([match(predictions, truth)])[0]


def test_worked_examples():
    a, b, stray = square(0, 0), square(0, 20), square(40, 40)
    assert average_precision([match([found(a, 0.9), found(b, 0.8)], Truth([a, b]))]).tolist() == [100] * 10
    assert ap50([], Truth([a])) == 0
    assert ap50([found(stray, 0.9), found(a, 0.8)], Truth([a])) == 50
    assert ap50([found(a, 0.9), found(stray, 0.8), found(b, 0.7)], Truth([a, b])) == pytest.approx(250 / 3)
    assert ap50([found(a, 0.9), found(a, 0.8), found(b, 0.7)], Truth([a, b])) == pytest.approx(250 / 3)
    assert ap50([found(stray, 0.9), found(a, 0.8)], Truth([a], void=[square(30, 30, 30)])) == 100
    assert average_precision([match([found(a, 0.9)], Truth([]))]) is None


def test_unsure_and_tiny_detections_need_not_be_found_and_may_be():
    sure, unsure, tiny = found(square(0, 0), 0.7), found(square(0, 20), 0.69), found(square(30, 0, 9), 0.99)
    truth = Truth.from_detections(Instances((64, 64), (tiny, sure, unsure)))
    assert ap50([sure], truth) == ap50([found(unsure.mask, 1), tiny, sure], truth) == 100


def test_a_dog_where_a_car_was_is_a_miss_in_every_kind_of_ap():
    cars = Instances((64, 64), (found(square(0, 0), 0.9, "car"), found(square(30, 30), 0.3, "car")))
    truth = FrameTruth.of_detections(cars, ["car", "dog"], np.full((64, 64, 2), 5.0))
    for name, outcomes in (("dog", [0, 0]), ("Car", [1, -1])):
        rows, _ = truth.score(Instances(cars.size, tuple(replace(item, name=name) for item in cars)))
        assert [np.unique(row).tolist() for row in rows["outcomes"]] == [[outcome] for outcome in outcomes]


def test_a_lost_rare_class_fails_a_target_that_pooled_ap_meets():
    cars = [found(square(0, 13 * n), 0.9, "car") for n in range(200)]
    expected, without = (Instances((64, 2600), (*cars, found(square(30, 0), 0.8, name))) for name in ("dog", "cat"))
    outcome = Outcome.of([without], [expected])
    assert (outcome.agreement.ap50 > 99, outcome.lost_classes) == (True, ["dog"])
    assert not TARGETS["standard"].met_by(outcome, 0)
    assert TARGETS["standard"].met_by(Outcome.of([expected], [expected]), 2)


@pytest.mark.parametrize("seed", range(10))
def test_matching_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    truths = [square(*random.integers(3, 25, 2), int(random.integers(10, 25))) for _ in range(6)]
    predictions = [
        found(square(*random.integers(-2, 3, 2) + np.array([mask.top, mask.left]), len(mask.patch)), random.random())
        for mask in truths + truths[:3]
    ]

    def annotation(mask, **fields):
        encoded = rle.encode(np.asfortranarray(mask.full((64, 64)), np.uint8))
        return {"image_id": 1, "category_id": 1, "segmentation": encoded, "area": mask.area, "iscrowd": 0} | fields

    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": 1, "height": 64, "width": 64}],
        "categories": [{"id": 1}],
        "annotations": [annotation(mask, id=number) for number, mask in enumerate(truths, start=1)],
    }
    reference.createIndex()
    evaluator = COCOeval(
        reference, reference.loadRes([annotation(item.mask, score=item.score) for item in predictions])
    )
    evaluator.params.iouThrs = np.arange(50, 100, 5) / 100
    evaluator.evaluate()
    assert np.array_equal(match(predictions, Truth(truths)).outcomes == 1, evaluator.evalImgs[0]["dtMatches"] > 0)
