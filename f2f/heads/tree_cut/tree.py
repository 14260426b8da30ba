"""A strictly nested tree of regions, from the strengths of the boundaries between cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
"""At each, regions merge across boundaries that are weaker on average. The first gives the leaves."""
_SMALLEST_LEAF, _CELLS_A_LEAF, _FEWEST_LEAVES = 3, 60, 100


@dataclass(frozen=True)
class Tree:
    """Leaves are the first nodes, and a parent comes after its children. There may be several roots."""

    leaf_of: np.ndarray
    """For each cell of the grid."""
    parents: np.ndarray
    """-1 for a root."""
    births: np.ndarray
    """The threshold at which each region appears."""
    lengths: sparse.csr_array
    """(leaves, leaves): how many cell edges two leaves share."""
    strengths: sparse.csr_array
    """The sum of those edges' strengths."""

    @cached_property
    def paths(self) -> sparse.csr_array:
        """(leaves, nodes): 1 where a region holds a leaf. A cut has exactly one region on each row."""
        rows, columns, leaves = [], [], np.arange(self.lengths.shape[0])
        nodes = leaves
        while len(nodes):
            rows.append(leaves)
            columns.append(nodes)
            leaves, nodes = leaves[self.parents[nodes] >= 0], self.parents[nodes][self.parents[nodes] >= 0]
        places = np.concatenate(rows), np.concatenate(columns)
        return sparse.csr_array((np.ones(len(places[0])), places), (self.lengths.shape[0], len(self.parents)))

    @cached_property
    def pairs(self) -> np.ndarray:
        """(pairs, 2): the regions that touch and share no cell."""
        touching = sparse.triu(self.paths.T @ self.lengths @ self.paths, 1).tocoo()
        apart = at(self.paths.T @ self.paths, touching.row, touching.col) == 0
        return np.stack([touching.row[apart], touching.col[apart]], 1)

    def pooled(self, values: np.ndarray | sparse.sparray) -> np.ndarray:
        """(nodes, columns): the sums over each region of values (cells, columns)."""
        cells = np.arange(self.leaf_of.size)
        sums = self.paths.T @ (sparse.csr_array((np.ones(len(cells)), (self.leaf_of.ravel(), cells))) @ values)
        return sums.toarray() if sparse.issparse(sums) else sums


def at(matrix: sparse.sparray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix.tocsr()[rows, columns] if len(rows) else np.zeros(0)


def build(boundaries: np.ndarray) -> Tree:
    """`boundaries` (2, height, width) lie to the right of each cell and below it, from 0 to 1."""
    grid = np.arange(boundaries[0].size).reshape(boundaries.shape[1:])
    ends = tuple(
        np.concatenate([a.ravel(), b.ravel()]) for a, b in ((grid[:, :-1], grid[:-1]), (grid[:, 1:], grid[1:]))
    )
    values = np.concatenate([boundaries[0, :, :-1].ravel(), boundaries[1, :-1].ravel()]).astype(float) + 1e-6
    # One complex number an edge: its length and its strength, which then add up together.
    edges = sparse.csr_array((1 + 1j * values, ends), (grid.size, grid.size))
    leaf_of, edges = _merged(edges + edges.T, np.ones(grid.size), THRESHOLDS[0], _SMALLEST_LEAF)
    smallest = _SMALLEST_LEAF
    while edges.shape[0] > max(grid.size // _CELLS_A_LEAF, _FEWEST_LEAVES):  # this bounds the time of inference
        smallest *= 2
        groups, edges = _merged(edges, np.bincount(leaf_of), 0, smallest)
        leaf_of = groups[leaf_of]
    lengths, strengths, nodes = edges.real, edges.imag, np.arange(edges.shape[0])
    parents, births = np.full(2 * len(nodes), -1), [THRESHOLDS[0]] * len(nodes)
    for threshold in THRESHOLDS[1:]:
        groups, edges = _merged(edges, np.ones(len(nodes)), threshold, 0)
        joined, above = np.bincount(groups) > 1, np.zeros(groups.max() + 1, int)
        above[groups] = nodes  # a region that merges with no other stays the same node
        above[joined] = len(births) + np.arange(joined.sum())
        parents[nodes[joined[groups]]] = above[groups][joined[groups]]
        nodes, births = above, births + [threshold] * int(joined.sum())
    return Tree(leaf_of.reshape(grid.shape), parents[: len(births)], np.array(births), lengths, strengths)


def _merged(
    edges: sparse.csr_array, sizes: np.ndarray, threshold: float, smallest: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Each region joins the neighbour behind its weakest boundary, if that is weak or it is small, until none does."""
    groups = np.arange(edges.shape[0])
    while edges.nnz:
        listed = edges.tocoo()
        means, rows = listed.data.imag / listed.data.real, np.flatnonzero(np.diff(edges.indptr))
        weakest = np.full(len(sizes), np.inf)
        weakest[rows] = np.minimum.reduceat(means, edges.indptr[rows])
        chosen = np.flatnonzero((means == weakest[listed.row]) & ((means < threshold) | (sizes[listed.row] < smallest)))
        chosen = chosen[np.diff(listed.row[chosen], prepend=-1) > 0]  # of equals, one: two would make a bridge
        if not len(chosen):
            break
        links = sparse.csr_array((np.ones(len(chosen)), (listed.row[chosen], listed.col[chosen])), edges.shape)
        count, joined = connected_components(links, directed=False)
        between = joined[listed.row] != joined[listed.col]
        ends = joined[listed.row[between]], joined[listed.col[between]]
        groups, sizes, edges = (
            joined[groups],
            np.bincount(joined, sizes),
            sparse.csr_array((listed.data[between], ends), (count, count)),
        )
    return groups, edges
