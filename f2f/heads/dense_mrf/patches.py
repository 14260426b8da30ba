"""The patch network's last layer. Within a patch it numbers the objects by depth, the nearest first."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

SIZES = ((56, 88), (36, 56), (24, 40))
"""In cells. Patches overlap by half."""
SLOTS = 6
_CANDIDATES, _FEWEST_CELLS, _AGREES = 96, 3, -4


class Votes(NamedTuple):
    """What the foreground's cells say about their objects. Each has a row."""

    places: np.ndarray
    """The cell's own row and column."""
    contacts: np.ndarray
    """The x and y at which its object meets the ground."""
    spreads: np.ndarray
    """How far off that may be, along x and y."""
    probabilities: np.ndarray
    """Of each class of object."""


def label_patches(votes: Votes, grid: tuple[int, int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each patch with foreground: its cells' rows in `votes`, and their (cells, slots) depth probabilities."""
    rows = np.full(grid, -1)
    rows[*votes.places.T] = np.arange(len(votes.places))
    for size in SIZES:
        starts = (range(0, max(side - span // 2, 1), span // 2) for side, span in zip(grid, size))
        for top, left in product(*starts):
            inside = rows[top : top + size[0], left : left + size[1]]
            if len(members := inside[inside >= 0]):
                affinities = _by_depth(Votes(*(values[members] for values in votes)))
                # A patch with more objects than slots says nothing about the rest.
                fit = affinities.max(1) > (_AGREES if affinities.shape[1] == SLOTS else -np.inf)
                yield members[fit], np.pad(softmax(affinities, axis=1)[fit], ((0, 0), (0, SLOTS - affinities.shape[1])))


def _by_depth(votes: Votes) -> np.ndarray:
    """The objects are the ground contacts that most cells agree on. One that is lower in the picture is nearer."""
    candidates = np.arange(0, len(votes.contacts), len(votes.contacts) // _CANDIDATES + 1)
    kinds = votes.probabilities[candidates]
    agreement = np.exp(_affinities(votes, votes.contacts[candidates], kinds))
    free = np.ones(len(votes.contacts), np.float32)
    contacts: list[np.ndarray] = []
    chosen = []
    while len(contacts) < SLOTS:
        best = int((support := free @ agreement).argmax())
        if contacts and support[best] < max(_FEWEST_CELLS, 0.1 * agreement[:, best].sum()):
            break
        weights = (agreement[:, best] * free + 1e-9)[:, None] / votes.spreads**2
        contacts.append((weights * votes.contacts).sum(0) / weights.sum(0))
        chosen.append(best)
        free[_affinities(votes, contacts[-1][None], kinds[[best]])[:, 0] > _AGREES] = 0
    order = np.lexsort(np.transpose(contacts) * [[1], [-1]])
    return _affinities(votes, np.array(contacts)[order], kinds[chosen][order])


def _affinities(votes: Votes, contacts: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """(cells, objects): the log of how well each cell fits each object's ground contacts and class."""
    x, y = ((votes.contacts[:, [axis]] - contacts[:, axis]) / votes.spreads[:, [axis]] for axis in (0, 1))
    return 2 * np.log(votes.probabilities @ kinds.T + 1e-3) - (x * x + y * y) / 2
