"""The object model: small networks that correct each track's constant-velocity outlook."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.core import hardware, weight_files
from f2f.core.errors import F2FError
from f2f.core.weight_files import WeightFile
from f2f.inference.mask_motion import Moves
from f2f.inference.objects.extrapolation import LOG_SIGMA, LOGIT, MOVE, History, moves_of
from f2f.inference.objects.tracks import BOX, CENTRE, GAPS, LOG_AREA, LOG_SIDES, SCORE, Tracks, box_overlaps
from f2f.trainer.run import Run

FILE = "objects.safetensors"
STEPS = (1, 2, 3)
MEMBERS = 4
"""Each is trained without one part of the video, so together they can forecast all of it as if it were new."""
_TERMS, _EVEN, _ODD = 13, 19, 3
_DROPOUT = 0.2
_MIRROR = torch.tensor([-1.0, 1, 1, 1, 1, 1])


class Inputs(NamedTuple):
    """None of them depends on the class, on how the scene looks or on the frame's resolution."""

    changes: Tensor
    known: Tensor
    scores: Tensor
    context: Tensor
    """(4, 4): the velocity and the acceleration of all other objects, then of those nearby that are about as large."""
    even: Tensor
    odd: Tensor
    """Its place and its surroundings: what stays the same in a mirror, and what changes sign."""

    @classmethod
    def of(cls, tracks: Tracks) -> Inputs:
        history, shapes, units = History.of(tracks), tracks.shapes[:, 0], tracks.units
        centres, boxes, scores, log_areas = (shapes[:, part] for part in (CENTRE, BOX, SCORE, LOG_AREA))
        frame, others = np.array(tracks.found.size[::-1]), 1 - np.eye(len(shapes))
        acceleration = np.nan_to_num(tracks.flows[:, 0] - tracks.flows[:, 1])[:, [0, 1, 2, 2]] * [1, 1, 0, 0]
        motion = np.stack([history.velocity()[0].numpy() * units, acceleration], 1)
        steady = others * scores**2 * ~np.isnan(tracks.shapes[:, 2, 0])
        distances = np.square(centres[:, None] - centres).sum(2) / np.exp(log_areas)[:, None]
        weights = np.stack([steady, steady / (1 + distances / 4) / (1 + np.square(log_areas[:, None] - log_areas))], 1)
        context = np.einsum("nkm,mij->nkij", weights / (weights.sum(2, keepdims=True) + 0.1), motion)

        touching = box_overlaps(boxes + np.array([-1, -1, 1, 1]), boxes) * others * scores
        touching /= (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdims=True)
        in_front, to_the_right = boxes[:, 3] > boxes[:, 3:], centres[:, 0] > centres[:, :1]
        hidden_left, hidden_right, doubled = (
            (touching * which).max(1, initial=0)
            for which in (in_front & ~to_the_right, in_front & to_the_right, scores > scores[:, None])
        )
        margins = np.hstack([boxes[:, :2], frame - boxes[:, 2:]]) / np.tile(units[:, :2], 2)
        (left, top, right, bottom), (x, y) = np.log1p(3 * margins).clip(0, 2).T, (2 * centres / frame - 1).T
        width, height = shapes[:, LOG_SIDES].T
        even = [
            *(np.nan_to_num(tracks.shapes[..., SCORE]).T, history.known[:, GAPS : 2 * GAPS, 0].T),
            *(np.log(scores / (1.001 - scores) + 1e-3) / 3, width - height, log_areas - width - height),
            *(log_areas / 2 - math.log(frame.max()) + 3, y, top, bottom, left + right, hidden_left + hidden_right),
            *(doubled, np.log1p(weights.sum(2)).T),
        ]
        odd = x, left - right, hidden_left - hidden_right
        arrays = (context.reshape(-1, 4, 4) / units[:, None]).clip(-1, 1), np.vstack(even).T, np.vstack(odd).T
        return cls(*history, *(torch.from_numpy(x).float() for x in arrays))

    @property
    def history(self) -> History:
        return History(self.changes, self.known, self.scores)


class ObjectModel(nn.Module):
    """It says how much of each measured change goes on, so that what it learns holds at any speed and in any direction.

    It runs on the processor: a frame's objects are a few dozen rows.
    """

    shares: Tensor
    """For each of `STEPS`: of its own correction, and of the finest level's. At 0 the velocity stays constant."""

    def __init__(self, width: int, seed: int = 0) -> None:
        super().__init__()
        sizes = [4 * _TERMS + _EVEN + _ODD, width, width, len(STEPS) * (6 + 2 * _TERMS)]
        with hardware.seeded(seed):
            layers = [torch.randn(MEMBERS, a + 1, b) / math.sqrt(3 * a) for a, b in pairwise(sizes)]
        self.layers = nn.ParameterList([*layers[:-1], 0 * layers[-1]])  # each one's last row is its bias
        self.register_buffer("shares", torch.zeros(len(STEPS), 2))
        self.eval()

    @classmethod
    def read(cls, run: Run, digest: str) -> ObjectModel:
        """A run's, which must be the one that its scores were calibrated for."""
        file = WeightFile.read(run.files.path / FILE)
        if file is None or weight_files.digest(file.tensors) != digest:
            raise F2FError(
                f"{run.files.path / FILE} is missing, or is not this run's. "
                f"Make it again with `f2f train {run.record.store} --run {run.files.location}`."
            )
        (model := cls(run.record.settings.object_width)).load_state_dict(file.tensors)
        return model

    def only(self, member: int) -> ObjectModel:
        """With that member in the place of each."""
        model = copy.deepcopy(self)
        for layer in model.layers:
            layer.data[:] = layer.data[member].clone()
        return model

    def forward(self, inputs: Inputs, mirrored: Tensor) -> Tensor:
        """What to add to the outlook at `STEPS`: (members, objects, steps, 6). `mirrored` is (members, objects)."""
        signs, velocity = torch.where(mirrored[..., None], _MIRROR, 1), inputs.history.velocity()[0][..., None, :]
        nearing = velocity * velocity[..., 2:3].clamp(-0.2, 0.2) * 3
        terms = torch.cat([velocity, nearing, (inputs.changes - velocity) * inputs.known, inputs.context], -2)
        hidden = torch.cat(
            [(5 * terms * signs[..., None, MOVE]).asinh().flatten(2), inputs.even, inputs.odd * signs[..., :1]], 2
        )
        for depth, layer in enumerate(self.layers):
            hidden = F.gelu(hidden) if depth else hidden
            hidden = torch.baddbmm(
                layer[:, -1:], F.dropout(hidden, _DROPOUT * (depth == 1), self.training), layer[:, :-1]
            )
        offsets, gates = hidden.unflatten(2, (len(STEPS), -1)).split([6, 2 * _TERMS], 3)
        offsets, (on_shift, on_scale) = offsets * signs[..., None, :], gates.chunk(2, 3)
        gated = torch.cat([on_shift @ terms[..., :2], on_scale @ terms[..., 2:]], 3)
        move = torch.tensor(STEPS)[:, None] * (0.03 * offsets[..., MOVE] + 0.3 * gated)
        return torch.cat([move, offsets[..., LOG_SIGMA:]], 3)

    @torch.no_grad()
    def corrections(self, inputs: Inputs) -> Tensor:
        """Each member's, as the mean of the scene's and its mirror image's."""
        each, plain = Inputs(*(x.expand(MEMBERS, *x.shape) for x in inputs)), torch.zeros(MEMBERS, 1, dtype=torch.bool)
        return (self(each, plain) + self(each, ~plain)) / 2


class ObjectForecast:
    """The tracks of one window, continued by the mean of the model's members."""

    def __init__(self, model: ObjectModel, tracks: Tracks) -> None:
        inputs = Inputs.of(tracks)
        self._corrections = model.corrections(inputs).mean(0)
        self._tracks, self._history, self._shares = tracks, inputs.history, model.shares

    def moves(self, by_cells: Moves) -> Moves:
        """At the time of `by_cells`, which are the moves that the finest level's flow gives the same objects."""
        steps, (weights, held) = by_cells.steps, _interpolation(by_cells.steps)
        plain, (own_share, cells_share) = self._history.outlook([steps])[:, 0], held @ self._shares
        correction = torch.cat([weights @ self._corrections[..., MOVE], held @ self._corrections[..., LOG_SIGMA:]], 1)
        cells = in_units(by_cells, self._tracks) - plain[:, MOVE]
        move = plain[:, MOVE] + own_share * correction[:, MOVE] + cells_share * cells
        doubts = [(cells - correction[:, MOVE])[:, :2].norm(dim=1), torch.from_numpy(by_cells.sigmas / self._sides)]
        evidence = [plain[:, LOGIT], correction[:, LOGIT], *((doubt.float() + 0.02).log() + 2 for doubt in doubts)]
        outlook = torch.column_stack([move, plain[:, LOG_SIGMA] + correction[:, LOG_SIGMA], *evidence])
        return moves_of(self._tracks, outlook, steps)

    @property
    def _sides(self) -> np.ndarray:
        return np.exp(self._tracks.shapes[:, 0, LOG_AREA] / 2)


def in_units(moves: Moves, tracks: Tracks) -> Tensor:
    return torch.from_numpy(np.hstack([moves.shifts, np.log(moves.scales)]) / tracks.units).float()


def _interpolation(steps: float) -> Sequence[Tensor]:
    """Weights over `STEPS`: for what starts at 0 and goes on growing past them, and for what stays level outside."""
    held = torch.tensor([np.interp(steps, STEPS, row) for row in np.eye(len(STEPS))], dtype=torch.float32)
    return held * steps / min(max(steps, STEPS[0]), STEPS[-1]), held
