import itertools

import numpy as np
import pytest
from official import LABEL_IDS, official_scores, write_predictions
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from f2f.core.instances import Instance, Instances, Mask
from f2f.evaluation.metrics import coverage, semantic
from f2f.evaluation.summary import summarise
from f2f.evaluation.truth import FrameTruth
from f2f.labels import rle
from f2f.labels.base import Labels
from f2f.labels.cityscapes import IdMap

SIZE, CLASSES = (64, 96), list(LABEL_IDS)
STILL = np.zeros((*SIZE, 2))


def box(top, left, height=12, width=12):
    return Mask(int(top), int(left), np.ones((height, width), bool))


def found(*items):
    """From (mask, score) or (mask, score, class). The labels are wrong on purpose: only names may count."""
    return Instances.of(SIZE, (Instance.around(7, [*name, "car"][0], score, mask) for mask, score, *name in items))


def scores(frames, velocity=STILL):
    """From (labels, instances)."""
    rows = [FrameTruth.of_labels(labels, CLASSES, velocity).score(instances) for labels, instances in frames]
    for number, (predictions, _) in enumerate(rows):
        predictions["window"] = number
    return summarise(*map(np.concatenate, zip(*rows)), np.arange(len(rows)), CLASSES)


def cars(*masks, **rest):
    return Labels(SIZE, [("car", mask) for mask in masks], **rest)


A, B, STRAY = box(0, 0), box(0, 20), box(40, 40)


@pytest.mark.parametrize(
    ("labels", "instances", "cityscapes", "coco"),
    [
        (cars(A), found((STRAY, 0.9), (A, 0.8)), 25, 50),
        (cars(A, B), found((A, 0.9), (STRAY, 0.8), (B, 0.7)), 79.2, 83.5),
        (cars(A), found((box(0, 0, 6, 12), 0.9)), 0, 100),
        (cars(A, void=box(30, 30, 30, 30)), found((STRAY, 0.9), (A, 0.8)), 100, 50),
        (cars(A, box(30, 30, 9, 9)), found((A, 0.9)), 100, 50.5),
        (cars(A, void=box(30, 30, 30, 30)), found((STRAY, 0.9)), 0, 0),
    ],
)
def test_where_the_two_kinds_of_ap_differ(labels, instances, cityscapes, coco):
    result = scores([(labels, instances)])
    assert (result["ap50"], result["coco_ap50"]) == pytest.approx((cityscapes, coco), abs=0.05)


def random_frame(random, folder, name):
    """Objects, crowds and void of all sizes, over each other; and predictions near them, with ties."""
    ids = np.full(SIZE, 7, np.uint16)
    for number in range(random.integers(14)):
        mask = box(*random.integers(0, 50, 2), *random.integers(4, 26, 2)).within(SIZE)
        ids[mask.window] = random.choice([26000 + number, 26000 + number, 24000 + number, 29000 + number, 26, 24, 4])
    path = folder / f"{name}_gtFine_instanceIds.png"
    Image.fromarray(ids).save(path)
    near = [
        (Mask.from_full(ids == id_), "person" if id_ in (24, *range(24000, 25000)) else "car") for id_ in np.unique(ids)
    ]
    items = [
        (mask.moved(*random.integers(-1, 2, 2) * random.integers(3)).within(SIZE), round(random.random(), 1), name)
        for mask, name in near * 2
        if random.random() < 0.7
    ]
    return path, found(*items, *[(box(9, 9), 0.5, "bus")] * random.integers(2))


@pytest.mark.parametrize("seed", range(8))
def test_cityscapes_ap_equals_the_official_scripts(seed, tmp_path):
    random = np.random.default_rng(seed)
    frames = {name: random_frame(random, tmp_path, name) for name in (f"town_000000_{n:06d}" for n in range(8))}
    frames["town_000000_000007"] = frames["town_000000_000007"][0], found()
    for name, (_, instances) in frames.items():
        write_predictions(tmp_path / "results", name, instances)
    theirs = official_scores(tmp_path / "results", [path for path, _ in frames.values()])
    ours = scores([(IdMap(path).read(), instances) for path, instances in frames.values()])
    assert 0 < theirs["ap"] < 100
    assert ours["classes"].keys() == theirs["classes"].keys()
    for mine, official in [(ours, theirs), *((ours["classes"][name], own) for name, own in theirs["classes"].items())]:
        assert (mine["ap"], mine["ap50"]) == pytest.approx((official["ap"], official["ap50"]), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_coco_ap_an_image_at_a_time_equals_pycocotools_on_the_whole(seed, tmp_path):
    random = np.random.default_rng(seed)
    frames = [(IdMap(path).read(), found) for path, found in (random_frame(random, tmp_path, n) for n in range(8))]

    def annotation(image, name, mask, **fields):
        runs = coco_mask.encode(np.asfortranarray(mask.full(SIZE), np.uint8))
        return {"image_id": image, "category_id": LABEL_IDS[name], "segmentation": runs, "area": mask.area} | fields

    truth, ids = COCO(), itertools.count(1)
    truth.dataset = {
        "info": {},
        "images": [{"id": image, "height": SIZE[0], "width": SIZE[1]} for image in range(8)],
        "categories": [{"id": id_} for id_ in LABEL_IDS.values()],
        "annotations": [
            annotation(image, *pair, id=next(ids), iscrowd=crowd)
            for image, (labels, _) in enumerate(frames)
            for crowd, pairs in enumerate((labels.objects, labels.crowds))
            for pair in pairs
        ],
    }
    truth.createIndex()
    results = [annotation(n, x.name, x.mask, score=x.score) for n, (_, found) in enumerate(frames) for x in found]
    evaluator = COCOeval(truth, truth.loadRes(results))
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    ours = scores(frames)
    assert [ours["coco_ap"], ours["coco_ap50"]] == pytest.approx(100 * evaluator.stats[:2], abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_equal_pycocotools(seed):
    random = np.random.default_rng(seed)
    mask = Mask(*random.integers(-3, 4, 2), random.random((9, 9)) < random.choice([0, 0.5, 0.9, 1])).within((6, 7))
    runs = rle.encode(mask, (6, 7))
    assert runs["counts"] == coco_mask.encode(np.asfortranarray(mask.full((6, 7)), np.uint8))["counts"].decode()
    assert np.array_equal(rle.decode(runs).full((6, 7)), mask.full((6, 7)))


def test_perfect_predictions_score_100_and_none_score_0():
    labels = Labels(SIZE, [("car", A), ("person", B)])
    perfect, none = (scores([(labels, x)] * 2) for x in (found((A, 0.9), (B, 0.6, " Person")), found()))
    for key in ("ap", "ap50", "coco_ap", "iou", "mwcov", "mucov", "avgre", "insre", "insf1"):
        assert (perfect[key], none[key]) == pytest.approx((100, 0))
    assert [perfect[key] for key in ("ri", "voi", "gce", "avgfp")] == pytest.approx([100, 0, 0, 0], abs=1e-6)
    assert (perfect["intervals"]["ap"], none["avgfn"]) == ([100, 100], 2)


def test_parked_cars_do_not_count_among_the_moving():
    velocity = STILL.copy()
    velocity[B.window] = 3
    parked_only = scores([(cars(A, B), found((A, 0.9)))], velocity)
    assert (parked_only["ap50"], parked_only["moving"]["ap50"], parked_only["moving"]["objects"]) == (50, 0, 1)
    assert scores([(cars(A, B), found((A, 0.9), (B, 0.8)))], velocity)["moving"]["ap50"] == 100


def test_the_bootstrap_interval_is_the_binomials():
    frames = [(cars(A), found((A, 0.9)) if number % 2 else found()) for number in range(100)]
    assert scores(frames)["intervals"]["ap50"] == pytest.approx([50 - 9.8, 50 + 9.8], abs=2)


def test_semantic_maps_put_the_surest_instance_on_top_and_drop_the_unsure():
    drawn = semantic.class_map(found((A, 0.6), (A.moved(6, 0), 0.9, "person"), (B, 0.49), (STRAY, 0.9, "cat")), CLASSES)
    assert (drawn[0, :24:3].tolist(), drawn[40, 40]) == ([3, 3, 1, 1, 1, 1, 0, 0], 0)


@pytest.mark.parametrize("seed", range(5))
def test_semantic_measures_follow_their_definitions_pixel_by_pixel(seed):
    true, predicted = np.random.default_rng(seed).integers([[-1], [0]], 3, (2, 40))
    ri, voi, gce = semantic.measures(semantic.contingency(true, predicted, 3))
    a, b = (labels[true >= 0, None] == labels[true >= 0] for labels in (true, predicted))
    assert ri == pytest.approx(100 * (a == b)[np.triu_indices(len(a), 1)].mean())
    assert voi == pytest.approx(100 * np.log2(a.sum(1) * b.sum(1) / (a & b).sum(1) ** 2).mean())
    assert gce == pytest.approx(100 * min(((x & ~y).sum(1) / x.sum(1)).mean() for x, y in ((a, b), (b, a))))


def test_coverage_by_hand():
    true = [box(0, 0, 10, 30), box(20, 0, 10, 10), box(40, 0, 10, 10)]
    predicted = [box(0, 0, 10, 15), box(0, 15, 10, 25), box(20, 0, 10, 10), box(40, 60, 10, 10)]
    # The best IoUs are 1/2, 1 and 0 for the true objects, and 1/2, 3/8, 1 and 0 for the predictions.
    expected = {"mwcov": 50, "mucov": 50, "avgpr": 65, "avgre": 200 / 3, "avgfp": 1, "avgfn": 1}
    expected |= {"inspr": 50, "insre": 200 / 3, "insf1": 400 / 7}
    assert dict(zip(coverage.MEASURES, coverage.measures(true, predicted, SIZE))) == pytest.approx(expected)
    assert coverage.measures(true[:2], predicted[:1], SIZE)[:2] == pytest.approx([37.5, 25])
    assert np.isnan(coverage.measures([], [], SIZE)).tolist() == [True] * 4 + [False] * 2 + [True] * 3
