"""The tree-cut head: boundaries from the network, a tree over them, and its best cut."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor

from f2f.heads.base import BoxlessHead, Cells, Targets
from f2f.heads.tree_cut import svm, tree
from f2f.heads.tree_cut.terms import Terms, weight_count
from f2f.storage.pyramid import PyramidShape

_BETWEEN_OBJECTS = 6
"""The weight in the loss of a boundary between two objects. They are rare, and are what this head is for."""


class TreeCut(BoxlessHead):
    kind, extras = "tree-cut", 2
    weights: Tensor

    def __init__(self, shape: PyramidShape, codes: int, classes: Sequence[str]) -> None:
        super().__init__(shape, codes, classes)
        self.register_buffer("weights", torch.zeros(weight_count(len(classes)), dtype=torch.float64))

    def segment(self, cells: Cells) -> np.ndarray:
        terms = _terms(cells)
        return terms.ids(terms.best(self.weights.cpu().numpy()))

    def learn_cut(self, frames: Iterable[tuple[Cells, Targets]], loss: str, pairwise: bool, seed: int) -> None:
        examples = []
        for cells, targets in frames:
            inside = np.s_[..., : cells.probabilities.shape[1], : cells.probabilities.shape[2]]
            examples.append(
                svm.Example(_terms(cells, pairwise), targets.ids[inside].numpy(), targets.shares[inside].numpy(), loss)
            )
        self.weights.copy_(torch.from_numpy(svm.learn(examples, seed)))

    def _own_loss(self, extras: Tensor, targets: Targets) -> Tensor:
        here, there = targets.ids[:, None], neighbours(targets.ids)
        differ, objects = here != there, (here > 0) & (there > 0)
        weights = ((here >= 0) & (there >= 0)) * (1 + differ * (0.5 + _BETWEEN_OBJECTS * objects) + objects)
        return 4 * F.binary_cross_entropy_with_logits(extras, differ.float(), weights)


def neighbours(ids: Tensor) -> Tensor:
    """(..., 2, height, width): the id to the right of each cell and the one below it; -1 outside."""
    return torch.stack([F.pad(ids[..., 1:], (0, 1), value=-1), F.pad(ids[..., 1:, :], (0, 0, 0, 1), value=-1)], -3)


def boundaries(cells: Cells) -> np.ndarray:
    """An outline that is blurred over several edges is weak on each, so the line between two classes always counts."""
    classes = torch.from_numpy(cells.probabilities.argmax(0))
    return np.maximum(expit(cells.extras), 0.7 * (neighbours(classes) != classes).numpy())


def _terms(cells: Cells, pairwise: bool = True) -> Terms:
    return Terms.of(tree.build(boundaries(cells)), cells.probabilities, pairwise)
