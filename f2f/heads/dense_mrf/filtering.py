"""Fast Gaussian filtering in any number of dimensions."""

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

_REACH = 3.5


class Pooled:
    """Points (count, dimensions), in units of the kernel's deviation, gathered at the centroids of a grid's boxes.

    Points within a frame's patch are mostly alike, so there are few boxes, and each has few others within reach.
    """

    def __init__(self, points: np.ndarray, box: float) -> None:
        corners = np.floor(points / box + 0.5).astype(np.int64)
        hashes = corners @ np.random.default_rng(0).integers(2**62, size=points.shape[1])
        _, self.box_of, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        self.gather = sparse.csr_array((np.ones(len(points), np.float32), (self.box_of, np.arange(len(points)))))
        self.centres = self.gather @ points / counts[:, None]


def kernel(targets: np.ndarray, sources: np.ndarray) -> sparse.csr_array:
    """exp(-distance^2 / 2) between the centres that are within reach of each other."""
    near = cKDTree(targets).sparse_distance_matrix(cKDTree(sources), _REACH, output_type="ndarray")
    values = np.exp(-(near["v"] ** 2) / 2).astype(np.float32)
    return sparse.csr_array((values, (near["i"], near["j"])), (len(targets), len(sources)))


def filtered(pooled: Pooled, between: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """For each point, the sum of all points' values, weighted by the kernel."""
    return (between @ (pooled.gather @ values))[pooled.box_of]
