"""The boxless heads' ablations and speed: heads.py STORE TREE_CUT DENSE_MRF CITYSCAPES_ROOT [SPLIT]

The heads must have been trained on the store with `--truth CITYSCAPES_ROOT`.
"""

import copy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from common import report
from scipy import ndimage

import f2f
from f2f.core.matching import MIN_AREA
from f2f.evaluation.metrics import coverage
from f2f.heads.base import Cells
from f2f.heads.dense_mrf import field
from f2f.heads.examples import Examples
from f2f.heads.files import load_head
from f2f.heads.training import svm_examples
from f2f.heads.tree_cut import svm, tree
from f2f.heads.tree_cut.terms import Terms
from f2f.heads.tree_cut.tree_cut_head import boundaries, neighbours
from f2f.labels.formats import open_labels
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.sources.stills import read_image

store, labels = f2f.FeatureStore.open(sys.argv[1]), open_labels(sys.argv[4])
cut, mrf = (load_head(Path(path), store.manifest) for path in sys.argv[2:4])
backbone = ResNetFPN(stored_detector(store.header).weights, torch.float32, store.header.basis)
images = labels.images(sys.argv[5] if len(sys.argv) > 5 else "val")[:100]
frames = [(backbone(read_image(image), cut.codes), file.read()) for image, file in images]
seen = {head: [head.cells(pyramid, true.size) for pyramid, true in frames] for head in (cut, mrf)}


def true_ids(true) -> np.ndarray:
    return sum((n * mask.full(true.size) for n, (_, mask) in enumerate(true.objects, 1)), np.zeros(true.size, int))[
        2::4, 2::4
    ]


def row(name: str, head, segment) -> None:
    rows = []
    for cells, (_, true) in zip(seen[head], frames):
        found = head.drawn(cells, segment(cells, true), true.size, true.size)
        objects = [mask for _, mask in true.objects if mask.area >= MIN_AREA]
        rows.append(coverage.measures(objects, [item.mask for item in found], true.size))
    print(f"{name:<46}" + "".join(f"{value:7.1f}" for value in np.nanmean(rows, axis=0)), flush=True)


def components(cells: Cells, _) -> np.ndarray:
    return ndimage.label(cells.probabilities[0] < 0.5)[0]


def biased(cells: Cells, true) -> np.ndarray:
    """The true outlines are forced into the tree, as the strongest boundaries."""
    ids = torch.from_numpy(true_ids(true))
    terms = Terms.of(
        tree.build(np.where(neighbours(ids) != ids, 1, boundaries(cells).clip(max=0.75))), cells.probabilities
    )
    return terms.ids(terms.best(cut.weights.numpy(force=True)))


def surrogate(cells: Cells, true) -> np.ndarray:
    terms, ids = Terms.of(tree.build(boundaries(cells)), cells.probabilities), true_ids(true)
    shares = np.stack([ids == 0] + [ids > 0] * (len(cells.probabilities) - 1)) * 1.0
    return terms.ids(svm.Example(terms, ids, shares, "coverage").surrogate)


print(" " * 46 + "".join(f"{name:>7}" for name in coverage.MEASURES))
row("tree cut", cut, lambda cells, _: cut.segment(cells))
held = list(svm_examples(cut, Examples(store, labels)))
for name, loss, pairwise in (("no pairwise terms", "coverage", False), ("Hamming loss", "hamming", True)):
    variant = copy.deepcopy(cut)
    variant.learn_cut(held, loss, pairwise, seed=0)
    row(f"  {name}", cut, lambda cells, _, variant=variant: variant.segment(cells))
row("  the best cut of the tree", cut, surrogate)
row("  biased tree", cut, biased)
row("  connected components", cut, components)
row("dense MRF", mrf, lambda cells, _: mrf.segment(cells))
row("  no post-processing", mrf, lambda cells, _: mrf.merged(cells, field.Weights()))
for term in field.Weights._fields:
    without = field.Weights(**{term: 0})
    row(f"  no {term} term", mrf, lambda cells, _, without=without: field.tidied(mrf.merged(cells, without)))
row("  connected components", mrf, components)

times = {}
for height, width in ((360, 640), (720, 1280), (1024, 2048)):
    # Frames side by side, so that the number of objects grows with the pixels.
    rows, columns = (-(-side // own) for side, own in zip((height, width), frames[0][1].size))
    tiles = [[read_image(images[(y * columns + x) % len(images)][0]) for x in range(columns)] for y in range(rows)]
    pyramid = backbone(np.vstack(list(map(np.hstack, tiles)))[:height, :width], cut.codes)
    for head in (cut, mrf):
        for _ in range(2):
            started = time.perf_counter()
            found = head.instances(pyramid, (height, width), (height, width))
        times[f"{head.kind}, {width}x{height}, {len(found)} objects, seconds"] = time.perf_counter() - started
report(**times)
