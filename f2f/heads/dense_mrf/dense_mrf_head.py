"""The dense-MRF head: depth-ordered labels in patches of three sizes, merged by mean field."""

import numpy as np
import torch
from torch import Tensor

from f2f.heads.base import BoxlessHead, Cells, Targets
from f2f.heads.dense_mrf import field
from f2f.heads.dense_mrf.patches import Votes, label_patches

_UNIT = 4
"""In cells, of the network's outputs."""
_LEAST_SPREAD, _WIDENING = 0.3, 1.5


class DenseMrf(BoxlessHead):
    kind, extras = "dense-mrf", 4

    def segment(self, cells: Cells) -> np.ndarray:
        return field.tidied(self.merged(cells, field.Weights()))

    def merged(self, cells: Cells, weights: field.Weights) -> np.ndarray:
        """The MRF's labels, before the post-processing."""
        foreground = cells.probabilities[0] < 0.5
        labels, places = np.zeros(foreground.shape, np.int32), np.argwhere(foreground)
        if len(places):
            offsets, spreads = (
                planes[0].numpy()[:, foreground].T for planes in _read(torch.from_numpy(cells.extras)[None])
            )
            probabilities = cells.probabilities[1:, foreground].T
            contacts = places[:, ::-1].astype(np.float32) + offsets
            votes = Votes(places, contacts, _WIDENING * spreads, probabilities / probabilities.sum(1, keepdims=True))
            labels[foreground] = field.solve(votes, list(label_patches(votes, foreground.shape)), foreground, weights)
        return labels

    def _own_loss(self, extras: Tensor, targets: Targets) -> Tensor:
        """The ground-contact offsets' negative log-likelihood (Laplace). Small objects count more for each cell."""
        offsets, spreads = _read(extras)
        true, size = targets.contacts.split([2, 1], 1)
        weights = (targets.ids[:, None] > 0) / size.clamp(min=2).sqrt()
        return (((offsets - true).abs() / spreads + spreads.log()) * weights).sum() / (4 * weights.sum() + 1)


def _read(extras: Tensor) -> tuple[Tensor, Tensor]:
    offsets, spreads = extras.chunk(2, 1)
    return _UNIT * offsets, _LEAST_SPREAD + spreads.clamp(max=5).exp()
