"""The best cut of a tree, exactly: one region on every path from a leaf to its root."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from f2f.heads.tree_cut.tree import Tree

_SECONDS_A_LEAF, _LEAST_SECONDS = 0.005, 1


class Coverage(NamedTuple):
    """A term of the objective: the weighted sum, over true objects, of each one's best IoU with a region of the cut."""

    ious: np.ndarray
    """(objects, nodes)."""
    weights: np.ndarray
    """All of one sign. Negative weights seek a cut with a high loss."""

    def of(self, cut: np.ndarray) -> float:
        return float(self.weights @ self.ious[:, cut].max(1, initial=0))


def by_dynamic_programming(tree: Tree, scores: np.ndarray) -> np.ndarray:
    """Whether each region is in the cut with the highest sum of scores."""
    below = np.where(np.arange(len(scores)) < tree.paths.shape[0], -np.inf, 0)
    for node, parent in enumerate(tree.parents):
        if parent >= 0:
            below[parent] += max(scores[node], below[node])
    cut, covered = np.zeros(len(scores), bool), np.zeros(len(scores) + 1, bool)  # the last stands above the roots
    for node in reversed(range(len(scores))):
        cut[node] = not covered[tree.parents[node]] and scores[node] >= below[node]
        covered[node] = cut[node] or covered[tree.parents[node]]
    return cut


def best_cut(
    tree: Tree, scores: np.ndarray, pair_scores: np.ndarray | None = None, coverage: Coverage | None = None
) -> np.ndarray:
    """With a score for each of `tree.pairs` that is in the cut, or a coverage term, it is an integer programme.

    Should HiGHS run out of time, the answer is its best so far, or else the best cut without those terms.
    """
    programme = _Programme(tree, scores)
    if pair_scores is not None and pair_scores.any():
        programme.add_pairs(pair_scores)
    if coverage is not None and len(coverage.weights):
        (programme.seek if coverage.weights[0] > 0 else programme.shun)(coverage)
    solution = programme.solve() if len(programme.gains) > 1 else None
    return by_dynamic_programming(tree, scores) if solution is None else solution


class _Programme:
    """The regions' variables come first, and are the only whole numbers. Each term adds a block of its own."""

    def __init__(self, tree: Tree, scores: np.ndarray) -> None:
        self._tree, self.gains = tree, [scores]
        self._rules: list[tuple[dict[int, sparse.sparray], float, float]] = [({0: tree.paths}, 1, 1)]

    def add_pairs(self, scores: np.ndarray) -> None:
        """A region of the cut has exactly one partner that holds any leaf next to it. That is tighter than p <= a."""
        tree, (leaves, nodes) = self._tree, self._tree.paths.shape
        own, other = np.concatenate([tree.pairs, tree.pairs[:, ::-1]]).T
        beside = (tree.paths.T @ tree.lengths).tocsr()[own].multiply(tree.paths.T.tocsr()[other]).tocoo()
        keys, rows = np.unique(own[beside.row].astype(np.int64) * leaves + beside.col, return_inverse=True)
        partners = _ones(rows, beside.row % len(scores), (len(keys), len(scores)))
        self._rules.append(
            ({0: -_ones(np.arange(len(keys)), keys // leaves, (len(keys), nodes)), len(self.gains): partners}, 0, 0)
        )
        self.gains.append(scores)

    def seek(self, coverage: Coverage) -> None:
        """Each object picks at most one region of the cut."""
        objects, nodes = np.nonzero(coverage.ious)
        picks, block = np.arange(len(nodes)), len(self.gains)
        regions = _ones(picks, nodes, (len(picks), coverage.ious.shape[1]))
        self._rules.append(({0: -regions, block: sparse.eye_array(len(picks))}, -np.inf, 0))
        self._rules.append(({block: _ones(objects, picks, (len(coverage.ious), len(picks)))}, 0, 1))
        self.gains.append(coverage.weights[objects] * coverage.ious[objects, nodes])

    def shun(self, coverage: Coverage) -> None:
        """Each object's variable is at least its IoU with the cut's region on every path that it has cells on."""
        objects, leaves = np.nonzero(coverage.ious[:, : self._tree.paths.shape[0]])
        on_path = self._tree.paths[leaves].multiply(coverage.ious[objects])
        own = _ones(np.arange(len(objects)), objects, (len(objects), len(coverage.ious)))
        self._rules.append(({0: on_path, len(self.gains): -own}, -np.inf, 0))
        self.gains.append(coverage.weights)

    def solve(self) -> np.ndarray | None:
        constraints = []
        for blocks, low, high in self._rules:
            rows = next(iter(blocks.values())).shape[0]
            whole = [blocks.get(index, sparse.csr_array((rows, len(gains)))) for index, gains in enumerate(self.gains)]
            constraints.append(LinearConstraint(sparse.hstack(whole), low, high))
        costs, (leaves, nodes) = -np.concatenate(self.gains), self._tree.paths.shape
        options = {"mip_rel_gap": 0, "time_limit": max(_SECONDS_A_LEAF * leaves, _LEAST_SECONDS)}
        result = milp(
            costs,
            integrality=np.arange(len(costs)) < nodes,
            bounds=Bounds(0, 1),
            constraints=constraints,
            options=options,
        )
        return None if result.x is None else result.x[:nodes] > 0.5


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
