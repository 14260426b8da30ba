"""Learning the terms' weights as a structured SVM, against the best labelling that each tree allows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from f2f.core.console import progress
from f2f.heads.tree_cut.inference import Coverage
from f2f.heads.tree_cut.terms import Labelling, Terms, weight_count

LOSSES = ("coverage", "hamming")
_REGULARISER, _CLASS_SHARE, _FEWEST_CELLS = 0.01, 0.5, 200
_OBJECT_COST = 0.01
_EPOCHS = 8


class Example:
    """A frame's terms, its surrogate labelling, and a loss against that."""

    def __init__(self, terms: Terms, ids: np.ndarray, shares: np.ndarray, loss: str) -> None:
        tree, self.terms = terms.tree, terms
        known, objects = ids.ravel() >= 0, np.flatnonzero(ids.ravel() > 0)
        numbers, columns = np.unique(ids.ravel()[objects], return_inverse=True)
        shared = tree.pooled(sparse.csr_array((np.ones(len(objects)), (objects, columns)), (ids.size, len(numbers)))).T
        areas, sizes = np.bincount(columns), tree.pooled(known[:, None].astype(float))
        total = max(len(objects), _FEWEST_CELLS)
        self._coverage = Coverage(shared / (areas[:, None] + sizes.T - shared), areas / total)
        # Coverage alone says nothing of classes, and does not mind false objects or slivers.
        by_class = tree.pooled(shares.reshape(len(shares), -1).T * known[:, None])
        self._wrong = _CLASS_SHARE * (sizes - by_class) / total + _OBJECT_COST * (np.arange(len(shares)) > 0)
        self.surrogate = terms.best(np.zeros(weight_count(len(shares))), -self._wrong - 1e-4, self._coverage)
        self._by_coverage = loss == "coverage"
        if not self._by_coverage:
            self._wrong = self._wrong + (np.where(self.surrogate.cut, -1, 1) / (2 * self.surrogate.cut.sum()))[:, None]

    def loss(self, labelling: Labelling) -> float:
        return self._cost(labelling) - self._cost(self.surrogate)

    def most_violating(self, weights: np.ndarray) -> Labelling:
        """Loss-augmented inference: the labelling with the highest score plus loss."""
        against = self._coverage._replace(weights=-self._coverage.weights) if self._by_coverage else None
        return self.terms.best(weights, self._wrong, against)

    def _cost(self, labelling: Labelling) -> float:
        cut, classes = labelling
        return self._wrong[cut, classes[cut]].sum() - self._by_coverage * self._coverage.of(cut)


def learn(examples: Sequence[Example], seed: int) -> np.ndarray:
    """By block-coordinate Frank-Wolfe, which needs no step size. The result is a weighted mean of the iterates."""
    count, right = len(examples), [example.terms.features(example.surrogate) for example in examples]
    blocks, losses, random = np.zeros((count, len(right[0]))), np.zeros(count), np.random.default_rng(seed)
    mean = np.zeros(blocks.shape[1])
    with progress("Training the SVM", _EPOCHS * count) as advance:
        for step, index in enumerate(np.concatenate([random.permutation(count) for _ in range(_EPOCHS)]).tolist()):
            example, weights = examples[index], blocks.sum(0)
            worst = example.most_violating(weights)
            toward = (right[index] - example.terms.features(worst)) / (_REGULARISER * count) - blocks[index]
            more_loss = example.loss(worst) / count - losses[index]
            rate = np.clip((more_loss / _REGULARISER - toward @ weights) / max(toward @ toward, 1e-12), 0, 1)
            blocks[index] += rate * toward
            losses[index] += rate * more_loss
            mean += 2 / (step + 2) * (blocks.sum(0) - mean)
            advance(1)
    return mean
