"""Heads that need no boxes, and whose masks never overlap."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from f2f.commands.options import Seed, Store, TruthFile, WeightsOut
from f2f.core.errors import F2FError


@dataclass(frozen=True)
class HeadReport:
    head: str
    kind: str
    truth: str
    frames: int
    steps: int
    resumed_from_step: int

    def __str__(self) -> str:
        return f"The head is in {self.head}. It learned from {self.frames} frames of {self.truth}."


def train(
    store: Store,
    kind: Annotated[Literal["tree-cut", "dense-mrf"], Option(help="Which head.")],
    out: WeightsOut,
    *,
    truth: TruthFile = None,
    steps: Annotated[int, Option(help="Training steps of its network.")] = 3000,
    seed: Seed = 0,
    loss: Annotated[Literal["coverage", "hamming"], Option(help="Of the tree cut's SVM.")] = "coverage",
    pairwise: Annotated[bool, Option(help="Whether the tree cut has pairwise terms.")] = True,
) -> HeadReport:
    """Train a head for `predict --head` and `evaluate --head`. Run again, it resumes.

    Example: f2f head train videos.zarr --kind tree-cut --out head.safetensors
    """
    from f2f.core.weight_files import safetensors_path
    from f2f.heads.examples import Examples
    from f2f.heads.files import KINDS
    from f2f.heads.training import fit_head
    from f2f.heads.tree_cut.svm import LOSSES
    from f2f.labels.formats import open_labels
    from f2f.storage.store import FeatureStore
    from f2f.trainer.job import Job

    if kind not in KINDS or loss not in LOSSES:
        raise F2FError(f"The kinds are {', '.join(KINDS)} and the losses {', '.join(LOSSES)}, not {kind} and {loss}.")
    path, features, labels = safetensors_path(out), FeatureStore.open(store), open_labels(truth) if truth else None
    examples = Examples(features, labels)
    job = Job(path, (kind, loss, pairwise), examples.digest, steps, seed)
    resumed = steps if job.finished() else fit_head(job, kind, features.manifest, examples, loss, pairwise)
    source = str(labels.path) if labels else "the detector's own masks (model-labelled)"
    return HeadReport(str(path), kind, source, len(examples), steps, resumed)
