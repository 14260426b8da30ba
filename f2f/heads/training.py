"""Training a head on a store's features."""

from collections.abc import Iterator
from functools import partial

from f2f.core import hardware
from f2f.core.weight_files import WeightFile
from f2f.heads import files
from f2f.heads.base import BoxlessHead, Cells, Targets
from f2f.heads.examples import Examples
from f2f.heads.tree_cut.tree_cut_head import TreeCut
from f2f.storage.records import Manifest
from f2f.trainer.job import Job, fit

_SVM_SHARE, _MOST_SVM_FRAMES = 5, 100


def fit_head(job: Job, kind: str, manifest: Manifest, examples: Examples, loss: str, pairwise: bool) -> int:
    """Returns the step that it resumed from."""
    with hardware.seeded(job.seed):
        head = files.KINDS[kind](manifest.pyramid, examples.codes, examples.classes)
    # The SVM learns on frames that the network has not seen, so that it knows how wrong the boundaries can be.
    held = set(svm_frames(examples)) if isinstance(head, TreeCut) and len(examples) > _SVM_SHARE else set()

    def result() -> WeightFile:
        if isinstance(head, TreeCut):
            head.learn_cut(svm_examples(head, examples), loss, pairwise, job.seed)
        return files.to_file(head, manifest)

    draw = partial(examples.batch, [index for index in range(len(examples)) if index not in held])
    return fit(job, head, draw, head.loss, 4e-3, result)


def svm_frames(examples: Examples) -> range:
    return range(0, len(examples), max(len(examples) // _MOST_SVM_FRAMES, _SVM_SHARE))


def svm_examples(head: BoxlessHead, examples: Examples) -> Iterator[tuple[Cells, Targets]]:
    for index in svm_frames(examples):
        pyramid, targets = examples.whole(index)
        yield head.cells(pyramid, examples.size(index)), targets
