"""Merging the patches' labels: mean field in a densely connected MRF over the foreground, then the post-processing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.special import softmax

from f2f.core.instances import regions
from f2f.heads.dense_mrf.filtering import Pooled, filtered, kernel
from f2f.heads.dense_mrf.patches import SLOTS, Votes

_LABELS, _ITERATIONS = 24, 12
_DEPTH_DEVIATION, _PLACE_DEVIATION, _CLASS_DEVIATION, _CONTACT_DEVIATION = 0.25, 2.5, 0.4, 3
_FEWEST_CELLS = 4

Message = Callable[[np.ndarray], np.ndarray]
"""From every cell's probabilities of each label to how much a term favours each."""


class Weights(NamedTuple):
    smoothness: float = 4
    local: float = 16
    components: float = 1


def solve(
    votes: Votes, patches: Sequence[tuple[np.ndarray, np.ndarray]], foreground: np.ndarray, weights: Weights
) -> np.ndarray:
    """A label for each foreground cell, from 1. Lower labels are nearer."""
    terms = [
        (weights.smoothness, _smoothness(votes)),
        (weights.local, _local(patches, len(votes.contacts))),
        (weights.components, _components(ndimage.label(foreground)[0][foreground] - 1)),
    ]
    # From equal probabilities, all objects between the nearest and the farthest would stay alike.
    ground = -votes.contacts[:, 1]
    rank = 2 + (_LABELS - 5) * (ground - ground.min()) / max(np.ptp(ground), _LABELS)
    probabilities = softmax(-((np.arange(_LABELS) - rank[:, None]) ** 2) / 4, axis=1).astype(np.float32)
    for _ in range(_ITERATIONS):
        favour = sum(
            (weight * message(probabilities) for weight, message in terms if weight), np.log(probabilities + 1e-4) / 4
        )
        probabilities = (probabilities + softmax(favour, axis=1)) / 2  # half steps, since all cells move at once
    return 1 + probabilities.argmax(1)


def tidied(labels: np.ndarray) -> np.ndarray:
    """Split each label into its connected parts, give specks to the nearest object, and fill holes."""
    ids, count = np.zeros(labels.shape, np.int32), 0
    for mask in regions(labels).values():
        for part in regions(ndimage.label(mask.patch, np.ones((3, 3)))[0]).values():
            if part.area >= _FEWEST_CELLS:
                count, whole = count + 1, part.moved(mask.left, mask.top)
                ids[whole.window][
                    whole.patch | ndimage.binary_fill_holes(whole.patch) & (labels[whole.window] == 0)
                ] = count
    distances, nearest = ndimage.distance_transform_edt(ids == 0, return_indices=True)
    return np.where((labels > 0) & (distances < 3), ids[*nearest], ids) if count else ids


def _smoothness(votes: Votes) -> Message:
    """Cells that lie close and that the network says the same about should share a label."""
    points = np.hstack(
        [
            votes.places / _PLACE_DEVIATION,
            votes.contacts / _CONTACT_DEVIATION,
            _leading(votes.probabilities) / _CLASS_DEVIATION,
        ]
    )
    pooled = Pooled(points, box=1)
    between = kernel(pooled.centres, pooled.centres)
    total = filtered(pooled, between, np.ones((len(points), 1), np.float32))
    return lambda probabilities: filtered(pooled, between, probabilities) / total


def _local(patches: Sequence[tuple[np.ndarray, np.ndarray]], cells: int) -> Message:
    """Two cells of a patch should share a label if they share a depth, and else keep the patch's order."""
    members = np.concatenate([rows for rows, _ in patches])
    numbers = np.repeat(np.arange(len(patches)), [len(rows) for rows, _ in patches])
    depths = np.concatenate([probabilities for _, probabilities in patches]) / _DEPTH_DEVIATION
    pooled = Pooled(np.hstack([100.0 * numbers[:, None], depths]), box=1)  # patches lie out of each other's reach

    def shifted(front: int, back: int) -> np.ndarray:
        return np.hstack([pooled.centres[:, :1], np.pad(pooled.centres[:, 1:], ((0, 0), (front, back)))])

    same = kernel(pooled.centres, pooled.centres)
    behind = sum(kernel(shifted(shift, 0), shifted(0, shift)) for shift in range(1, SLOTS))
    assert not isinstance(behind, int)
    gather = pooled.gather @ sparse.csr_array(
        (np.ones(len(members), np.float32), (np.arange(len(members)), members)), (len(members), cells)
    )
    sizes, times = gather.sum(1)[:, None], gather.sum(0)[:, None].clip(min=1)

    def message(probabilities: np.ndarray) -> np.ndarray:
        sums = gather @ probabilities
        up_to = sums.cumsum(1)
        kinds = ((same, sums), (behind, sizes - up_to), (behind.T, up_to - sums))
        # Each kind of neighbour counts the same however many cells it has, so small objects hold their own.
        return gather.T @ sum(between @ values / (between @ sizes + 1) for between, values in kinds) / times

    return message


def _components(component_of: np.ndarray) -> Message:
    """Cells in separate parts of the foreground should not share a label."""
    gather = sparse.csr_array((np.ones(len(component_of), np.float32), (component_of, np.arange(len(component_of)))))

    def message(probabilities: np.ndarray) -> np.ndarray:
        shares = gather @ probabilities / gather.sum(1)[:, None]
        return (shares - shares.sum(0))[component_of] / max(len(shares) / _LABELS, 1)

    return message


def _leading(probabilities: np.ndarray) -> np.ndarray:
    """The commonest classes' probabilities. More dimensions would only slow the search for neighbours."""
    return probabilities[:, np.argsort(-probabilities.sum(0))[:3]]
