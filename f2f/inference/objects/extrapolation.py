"""Continuing tracks at constant velocity in space, so that an object speeds up and grows as it nears."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from f2f.core.instances import Instances
from f2f.inference.mask_motion import Moves
from f2f.inference.objects.tracks import BOX, CENTRE, GAPS, LOG_AREA, SCORE, Tracks

MOVE, LOG_SIGMA, LOGIT = slice(0, 4), 4, 5
"""The parts of an outlook. A move is a shift and a log scale, each in x and y, in the units of `Tracks.units`.
Sigma is the scale of its error, and the logit is that of the chance that the moved mask will match."""
_DECAY = 0.55
_SLOPES = ((0, 0, 0), (0, 0, 0), (0.5, 0.5, 0), (0.3, 0.4, 0.3))
"""By their number, the weights that make the least-squares slope of a track from its changes."""
_TRUST_IN_SHAPES = (0.5, 0.5, 0.4, 0.4)
_DISTANCES = 0.4, 2
"""The least and the most that an object's distance is multiplied by."""


class History(NamedTuple):
    """Tracks, in units of each object's size. Any dimensions may come before those that are named."""

    changes: Tensor
    """(7, 4): the moves of the last three time steps by flow and then by shape, newest first, and the box's last."""
    known: Tensor
    """(7, 1): 1 for those that the track is old enough to have, and 0 for the others."""
    scores: Tensor
    """(4): the detector's in each frame, or 0."""

    @classmethod
    def of(cls, tracks: Tracks) -> History:
        differences = tracks.shapes[:, :-1] - tracks.shapes[:, 1:]
        low, high = np.split(differences[:, :1, BOX] / np.tile(tracks.units[:, None, :2], 2), 2, 2)
        moves = np.hstack([tracks.flows[..., [0, 1, 2, 2]], differences[..., :4]]) / tracks.units[:, None]
        changes = np.hstack([moves, np.dstack([(low + high) / 2, high - low])])
        arrays = changes, ~np.isnan(changes[..., :1]), tracks.shapes[..., SCORE]
        return cls(*(torch.from_numpy(x).float().nan_to_num() for x in arrays))

    def velocity(self) -> tuple[Tensor, Tensor]:
        """The move of one time step, and how much the measurements of it disagree."""
        flows, shapes = self.changes[..., :GAPS, :], self.changes[..., GAPS : 2 * GAPS, :]
        known, length = self.known[..., :GAPS, :], self.known[..., GAPS : 2 * GAPS, 0].sum(-1).long()
        weights = known * _DECAY ** torch.arange(GAPS)[:, None]
        by_flow = (weights * flows).sum(-2) / weights.sum(-2)
        spread = (_length(flows - by_flow[..., None, :]) * known[..., 0]).sum(-1) / known.sum((-2, -1))
        by_shape = (torch.tensor(_SLOPES)[length, :, None] * shapes).sum(-2)
        by_shape = torch.cat(
            [by_shape[..., :2], by_shape[..., 2:].mean(-1, keepdim=True).expand_as(by_flow[..., 2:])], -1
        )
        difference = (length > 1)[..., None] * (by_shape - by_flow)
        return by_flow + torch.tensor(_TRUST_IN_SHAPES) * difference, spread + _length(difference) / 2

    def outlook(self, steps: Sequence[float]) -> Tensor:
        """(steps, 6). A track that is old, steady and slow is the surest."""
        (velocity, spread), ahead = self.velocity(), torch.tensor(steps, dtype=torch.float32)[:, None]
        shift, growth = velocity[..., None, :].split(2, -1)
        scale = 1 / (1 - ahead * growth).clamp(*_DISTANCES)
        doubt = ahead * (spread + 0.1 * _length(velocity))[..., None, None]
        frames = 1 + self.known[..., GAPS : 2 * GAPS, :].sum(-2, keepdim=True)
        chance = self.scores.sum(-1)[..., None, None] / frames * (0.6 + 0.1 * frames) / (1 + 3 * doubt)
        now = shift * (2 * growth).clamp(-1, 1).exp()  # what was measured lies about a step back, when it was slower
        return torch.cat([ahead * now * scale, scale.log(), (0.01 + 0.6 * doubt).log(), chance.logit(1e-4)], -1)


def moves_of(tracks: Tracks, outlook: Tensor, steps: float) -> Moves:
    """In pixels, from the outlook for one moment."""
    values, shapes = outlook.double().numpy(), tracks.shapes[:, 0]
    shifts, log_scales = np.split(values[:, MOVE] * tracks.units, 2, 1)
    sigmas = np.exp(values[:, LOG_SIGMA] + shapes[:, LOG_AREA] / 2)
    scales = np.exp(log_scales.clip(-1.2, 1.2))
    return Moves(tracks.found, steps, shapes[:, CENTRE], shifts, scales, sigmas, values[:, LOGIT:])


def extended(tracks: Tracks, steps: float) -> Instances:
    """What a tracker forecasts: each last mask moved, with its chance as its score."""
    moved = moves_of(tracks, History.of(tracks).outlook([steps])[:, 0], steps).warped()
    chances = ((own.item, float(expit(own.evidence[0]))) for own in moved)
    return Instances.of(tracks.found.size, (replace(x, score=p, certainty=p / max(x.score, 1e-9)) for x, p in chances))


def _length(moves: Tensor) -> Tensor:
    return moves[..., :2].norm(dim=-1)
