"""`head train`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from f2f.finetuning.driver import safetensors_path
from f2f.finetuning.loop import Job, fit
from f2f.heads import files
from f2f.heads.base import BoxlessHead, Cells, Targets
from f2f.heads.examples import Examples
from f2f.heads.tree_cut.head import TreeCut
from f2f.heads.tree_cut.svm import LOSSES
from f2f.labels.formats import open_labels
from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.discovery import PathLike
from f2f.storage.errors import F2FError
from f2f.storage.store import FeatureStore

_SVM_SHARE, _MOST_SVM_FRAMES = 5, 100


@dataclass(frozen=True)
class HeadReport:
    head: str
    kind: str
    truth: str
    frames: int
    steps: int
    resumed_from_step: int


def train(
    store: PathLike,
    kind: str,
    out: PathLike,
    *,
    truth: PathLike | None = None,
    steps: int = 3000,
    seed: int = 0,
    loss: str = "coverage",
    pairwise: bool = True,
) -> HeadReport:
    """Train a head on a store's features, or carry on with one. The options are those of `f2f head train`."""
    if kind not in files.KINDS or loss not in LOSSES:
        raise F2FError(
            f"The kinds are {', '.join(files.KINDS)} and the losses {', '.join(LOSSES)}, not {kind} and {loss}."
        )
    path, features, labels = safetensors_path(out), FeatureStore.open(store), open_labels(truth) if truth else None
    examples = Examples(features, labels)
    job = Job(path, (kind, loss, pairwise), examples.digest, steps, seed)
    with hardware.seeded(seed):
        head = files.KINDS[kind](examples.codes, examples.classes)
    # The SVM learns on frames that the network has not seen, so that it knows how wrong the boundaries can be.
    held = set(svm_frames(examples)) if isinstance(head, TreeCut) and len(examples) > _SVM_SHARE else set()

    def result() -> bytes:
        if isinstance(head, TreeCut):
            head.learn_cut(svm_examples(head, examples), loss, pairwise, seed)
        return files.to_bytes(head, features.manifest, job.notes)

    draw = partial(examples.batch, [index for index in range(len(examples)) if index not in held])
    resumed = steps if job.finished() else fit(job, head, draw, head.loss, 4e-3, result)
    source = str(labels.path) if labels else "the detector's own masks (model-labelled)"
    return HeadReport(str(path), kind, source, len(examples), steps, resumed)


def svm_frames(examples: Examples) -> range:
    return range(0, len(examples), max(len(examples) // _MOST_SVM_FRAMES, _SVM_SHARE))


def svm_examples(head: BoxlessHead, examples: Examples) -> Iterator[tuple[Cells, Targets]]:
    for index in svm_frames(examples):
        pyramid, targets = examples.whole(index)
        yield head.cells(pyramid, examples.size(index)), targets
