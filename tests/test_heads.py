import itertools
import json

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import FPN, RUN, SIZE, read_frames

import f2f
from f2f.heads.base import Cells
from f2f.heads.dense_mrf import field
from f2f.heads.dense_mrf.dense_mrf_head import DenseMrf
from f2f.heads.dense_mrf.filtering import Pooled, filtered, kernel
from f2f.heads.dense_mrf.patches import Votes, label_patches
from f2f.heads.tree_cut import svm, tree
from f2f.heads.tree_cut.inference import Coverage, best_cut, by_dynamic_programming
from f2f.heads.tree_cut.terms import Labelling, Terms, weight_count
from f2f.heads.tree_cut.tree_cut_head import TreeCut, neighbours


def small_tree(random):
    coarse = random.random((2, 3, 4)).repeat(2, 1).repeat(2, 2)
    coarse[0, :, ::2] = coarse[1, ::2] = 0
    return tree.build(coarse)


def every_cut(grown):
    def below(node):
        children = np.flatnonzero(grown.parents == node)
        splits = [sum(parts, ()) for parts in itertools.product(*map(below, children))] if len(children) else []
        return splits + [(node,)] * int(node >= 0)

    return [np.isin(np.arange(len(grown.parents)), nodes) for nodes in below(-1)]


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_is_complete_strictly_nested_and_knows_its_neighbours(seed):
    grown = tree.build(ndimage.uniform_filter(np.random.default_rng(seed).random((2, 14, 17)) ** 2, (0, 2, 2)))
    regions = grown.paths.toarray()[grown.leaf_of].transpose(2, 0, 1) > 0
    assert (regions[grown.parents < 0].sum(0) == 1).all()
    for region, parent in zip(regions, grown.parents):
        assert ndimage.label(region)[1] == 1
        assert parent < 0 or ((region <= regions[parent]).all() and region.sum() < regions[parent].sum())
    touching = [
        [a, b]
        for a, b in itertools.combinations(range(len(regions)), 2)
        if (ndimage.binary_dilation(regions[a]) & regions[b]).any() and not (regions[a] & regions[b]).any()
    ]
    assert sorted(grown.pairs.tolist()) == touching


@pytest.mark.parametrize("seed", range(12))
def test_inference_equals_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    grown = small_tree(random)
    cuts, scores, pair_scores = (
        every_cut(grown),
        random.normal(size=len(grown.parents)),
        random.normal(size=len(grown.pairs)),
    )
    shared = grown.pooled(np.eye(3)[random.integers(3, size=grown.leaf_of.size)]).T
    ious = shared / (shared.sum(0) + shared[:, grown.parents < 0].sum(1, keepdims=True) - shared)
    assert len(cuts) > 1
    assert np.array_equal(by_dynamic_programming(grown, scores), max(cuts, key=lambda cut: scores @ cut))
    for coverage in (Coverage(ious, sign * 9 * random.random(3)) for sign in (0, 1, -1)):
        values = [scores @ cut + pair_scores @ cut[grown.pairs].all(1) + coverage.of(cut) for cut in cuts]
        assert np.array_equal(best_cut(grown, scores, pair_scores, coverage), cuts[np.argmax(values)])


@pytest.mark.parametrize("loss", svm.LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_loss_augmented_inference_equals_exhaustive_search(seed, loss):
    random = np.random.default_rng(seed)
    terms = Terms.of(small_tree(random), random.dirichlet([1, 1], (6, 8)).transpose(2, 0, 1))
    ids = random.integers(3, size=(2, 2)).repeat(3, 0).repeat(4, 1)
    example, weights = (
        svm.Example(terms, ids, np.stack([ids == 0, ids > 0]) * 1.0, loss),
        random.normal(size=weight_count(2)) / 9,
    )

    def value(labelling):
        return weights @ terms.features(labelling) + example.loss(labelling)

    best = -np.inf
    for cut in every_cut(terms.tree):  # given a cut, each region's class is free of the others'
        classes = np.zeros(len(cut), int)
        for node in np.flatnonzero(cut):
            classes[node] = value(Labelling(cut, classes + (np.arange(len(cut)) == node))) > value(
                Labelling(cut, classes)
            )
        best = max(best, value(Labelling(cut, classes)))
    assert value(example.most_violating(weights)) == pytest.approx(best)
    assert example.loss(example.surrogate) == 0


@pytest.mark.parametrize("seed", range(5))
def test_filtering_is_close_to_the_exact_sum(seed):
    random = np.random.default_rng(seed)
    places, colours = (
        np.argwhere(np.ones((20, 24))) / 2.5,
        4 * (ndimage.gaussian_filter(random.normal(size=(20, 24)), 3) > 0),
    )
    points = np.hstack([places, colours.reshape(-1, 1) + random.normal(0, 0.2, (480, 2))])
    values = np.hstack([random.dirichlet([1] * 3, 480), np.ones((480, 1))])
    exact = np.exp(-((points[:, None] - points) ** 2).sum(2) / 2) @ values
    for box, tolerance in ((1, 0.15), (0.1, 0.01)):
        pooled = Pooled(points, box)
        fast = filtered(pooled, kernel(pooled.centres, pooled.centres), values)
        assert np.linalg.norm(fast - exact) < tolerance * np.linalg.norm(exact)
        assert np.abs(fast / fast[:, -1:] - exact / exact[:, -1:]).mean() < tolerance / 10  # mean field uses this
    assert len(Pooled(points, 1).centres) < len(points) / 2


def crowd(rows, columns):
    """Objects of 8x6 cells that touch in pairs, as a perfect network would see them."""
    ids = np.zeros((12 * rows + 4, 8 * columns + 4), np.int64)
    feet = np.zeros((4, *ids.shape), np.float32)
    for number, (row, column) in enumerate(itertools.product(range(rows), range(columns)), start=1):
        top, left = 2 + 12 * row + column % 2, 2 + 8 * column - 2 * (column % 2)
        ids[top : top + 8, left : left + 6] = number
        feet[:2, top : top + 8, left : left + 6] = np.meshgrid(2.5 - np.arange(6), 7.5 - np.arange(8))
    feet[:2], feet[2:] = feet[:2] / 4, -2
    probabilities = np.stack([ids == 0, ids > 0]).astype(np.float32)
    edges = 12 * (neighbours(torch.from_numpy(ids)).numpy() != ids) - 6.0
    return ids, Cells(probabilities, feet), Cells(probabilities, edges)


@pytest.fixture(scope="module")
def tree_cut():
    head, (ids, _, cells) = TreeCut(FPN, 1, ("none", "thing")), crowd(1, 4)
    terms = Terms.of(tree.build((cells.extras > 0) * 0.6), cells.probabilities)
    head.weights.copy_(torch.from_numpy(svm.learn([svm.Example(terms, ids, cells.probabilities, "coverage")] * 3, 0)))
    return head


@pytest.mark.parametrize(("rows", "columns"), [(0, 0), (1, 2), (5, 20)])
def test_no_objects_and_a_hundred_are_told_apart(tree_cut, rows, columns):
    ids, for_mrf, for_tree = crowd(rows, columns)
    for head, cells in ((DenseMrf(FPN, 1, ("none", "thing")), for_mrf), (tree_cut, for_tree)):
        size = 4 * ids.shape[0], 4 * ids.shape[1]
        segmented = head.segment(cells)
        assert len(set(zip(ids.flat, segmented.flat))) == len(np.unique(segmented)) == 1 + rows * columns
        found = head.drawn(cells, segmented, size, size)
        assert len(found) == rows * columns
        assert all(abs(item.mask.area - 32 * 24) < 60 for item in found)


def test_a_patch_numbers_the_nearer_object_first_and_the_local_term_keeps_them_apart():
    ids, cells, _ = crowd(1, 2)
    places = np.argwhere(ids)
    votes = Votes(places, places[:, ::-1] + 4 * cells.extras[:2, ids > 0].T, np.ones((96, 2)), np.ones((96, 1)))
    for members, depths in label_patches(votes, ids.shape):
        assert np.array_equal(depths.argmax(1), 2 - ids[ids > 0][members])
    head = DenseMrf(FPN, 1, ("none", "thing"))
    labels = head.merged(cells, field.Weights())
    assert labels[ids == 2].max() < labels[ids == 1].min()


def test_the_component_term_gives_separate_parts_separate_labels():
    ids, cells, _ = crowd(1, 3)
    labels = DenseMrf(FPN, 1, ("none", "thing")).merged(cells, field.Weights(components=20))
    assert not set(labels[ids == 3]) & set(labels[ids == 1])


def test_post_processing_splits_fills_and_sweeps():
    labels = np.zeros((9, 16), int)
    labels[1:6, 1:6] = labels[1:6, 9:14] = 1
    labels[3, 3], labels[3, 11], labels[8, 0] = 0, 2, 3
    tidy = field.tidied(labels)
    assert np.bincount(tidy.ravel()).tolist() == [94, 25, 25]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tree-cut", "dense-mrf"])
def test_a_head_learns_from_the_detector_and_decodes_real_and_forecast_frames(kind, videos, world, store, tmp_path):
    f2f.extract([videos, world], tmp_path / "s", like=RUN / "store", workers=1)
    head = tmp_path / "head.safetensors"
    assert "model-labelled" in f2f.head.train(tmp_path / "s", kind, head, steps=300).truth
    assert f2f.head.train(tmp_path / "s", kind, head, steps=300).resumed_from_step == 300
    scores = f2f.evaluate(RUN, world, methods="oracle,f2f,copy", horizons="short", truth=world, head=head, workers=1)
    oracle, forecast, copy = (own["mwcov"] for own in scores.results["short"].values())
    assert oracle > 55
    assert oracle > forecast > copy
    (found,) = f2f.Forecaster.load(RUN, head=head).predict(read_frames(videos / "long.mp4")[12:22:3], steps=1)
    assert (found.size, found.masks.sum(0).max()) == (SIZE, 1)
    f2f.train(store, tmp_path / "other", steps=1, workers=1)
    with pytest.raises(f2f.F2FError, match="another basis"):
        f2f.predict(tmp_path / "other", videos / "short.mp4", tmp_path / "out", head=head)


@pytest.mark.parametrize("kind", ["tree-cut", "dense-mrf"])
def test_a_head_takes_true_labels_and_predict_takes_the_head(kind, world, videos, tmp_path):
    f2f.extract(world, tmp_path / "s", like=RUN / "store", workers=1)
    assert f2f.head.train(tmp_path / "s", kind, tmp_path / "h.safetensors", truth=world, steps=3).frames == 3
    report = f2f.predict(RUN, videos / "short.mp4", tmp_path / "out", head=tmp_path / "h.safetensors")
    assert len(json.loads((tmp_path / "out/forecast.json").read_text())["categories"]) == 8
    assert report.frames == 3
    with pytest.raises(f2f.F2FError, match="not a head"):
        f2f.Forecaster.load(RUN, head=RUN / "p2.safetensors")
