"""The features of the region, semantic and pairwise terms. A labelling's score is linear in their weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from f2f.heads.tree_cut.inference import Coverage, best_cut
from f2f.heads.tree_cut.tree import Tree, at

_REGION, _SEMANTIC, _PAIR = 20, 6, 8
_USUAL_CELLS, _USUAL_LENGTH = 200, 20


class Labelling(NamedTuple):
    cut: np.ndarray
    classes: np.ndarray
    """For every region, in the cut or not. 0 is the background."""


def weight_count(classes: int) -> int:
    return _REGION + (1 + classes) * _SEMANTIC + _PAIR


@dataclass(frozen=True)
class Terms:
    tree: Tree
    regions: np.ndarray
    """(nodes, features)."""
    semantic: np.ndarray
    """(nodes, classes, features). Their weights are a part that all classes share plus a part for each."""
    pairs: np.ndarray
    """(pairs, features)."""

    @classmethod
    def of(cls, tree: Tree, probabilities: np.ndarray, pairwise: bool = True) -> Terms:
        flat = probabilities.reshape(len(probabilities), -1).T
        areas = tree.pooled(np.ones((len(flat), 1)))
        means, size = tree.pooled(flat) / areas, areas / _USUAL_CELLS
        lengths, strengths = (tree.paths.T @ edges @ tree.paths for edges in (tree.lengths, tree.strengths))
        inner_length, inner = lengths.diagonal(), strengths.diagonal()
        outer_length = tree.paths.T @ tree.lengths.sum(1) - inner_length
        outer, foreground = tree.paths.T @ tree.strengths.sum(1) - inner, 1 - means[:, :1]
        death = np.where(tree.parents >= 0, tree.births[tree.parents], 1)
        shape = [np.ones(len(areas)), tree.births, death, outer / (outer_length + 1), inner / (inner_length + 1)]
        scales = np.hstack([foreground, foreground * np.sqrt(size), foreground * np.log1p(size), (1 - foreground) / 10])
        regions = (np.stack(shape, 1)[:, :, None] * scales[:, None]).reshape(len(areas), -1)

        # Each is zero for a class that the network is sure of, so a huge background does not swamp the rest.
        uncertainties = np.stack([1 - means, -tree.pooled(np.log(flat + 1e-2)).clip(max=0) / areas / 4], 2)
        semantic = np.concatenate(
            [uncertainties * scale[:, :, None] for scale in (size, np.sqrt(size), 0 * size + 0.3)], 2
        )

        a, b = tree.pairs.T
        length = at(lengths, a, b)
        mean, both = at(strengths, a, b) / length, foreground[a, 0] * foreground[b, 0]
        facts = np.stack([1 - mean, both, both * mean, both * (means[a] * means[b]).sum(1)], 1)
        pairs = np.hstack([facts * (length / _USUAL_LENGTH)[:, None].clip(max=2), facts / 4])
        return cls(tree, regions, semantic, pairs * pairwise)

    def best(self, weights: np.ndarray, bonus: np.ndarray | float = 0, coverage: Coverage | None = None) -> Labelling:
        """The labelling with the highest score, plus a `bonus` by region and class, plus a coverage term."""
        region, semantic, pair = np.split(weights, [_REGION, len(weights) - _PAIR])
        shared, own = semantic[:_SEMANTIC], semantic[_SEMANTIC:].reshape(-1, _SEMANTIC)
        by_class = (self.semantic * (shared + own)).sum(2) + bonus
        cut = best_cut(self.tree, self.regions @ region + by_class.max(1), self.pairs @ pair, coverage)
        return Labelling(cut, by_class.argmax(1))

    def ids(self, labelling: Labelling) -> np.ndarray:
        """For each cell, 0 or its object's number."""
        numbers = np.arange(1, len(labelling.cut) + 1) * (labelling.cut & (labelling.classes > 0))
        return (self.tree.paths @ numbers).astype(np.int32)[self.tree.leaf_of]

    def features(self, labelling: Labelling) -> np.ndarray:
        cut, classes = labelling
        own = (self.semantic[cut] * np.eye(self.semantic.shape[1])[classes[cut], :, None]).sum(0)
        return np.concatenate(
            [self.regions[cut].sum(0), own.sum(0), own.ravel(), self.pairs[cut[self.tree.pairs].all(1)].sum(0)]
        )
