"""Finding the basis: the directions in which objects' features both vary and move the head's outputs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.hardware import Map
from f2f.pipeline.detectors.base import Backbone, Head, Probe, Pyramid
from f2f.pipeline.sources.sizes import size_of
from f2f.storage.basis import Basis
from f2f.storage.pyramid import PyramidShape

_FLOOR = 0.3
"""Sensitivity granted to every direction, against a total of 1 for those that the sample's objects needed."""
_BACKGROUND_WEIGHT = 0.02


class _Statistics(NamedTuple):
    """Of the levels that share a basis, in float64."""

    means: Tensor
    """(levels, channels)."""
    moments: Tensor
    """(levels, channels + 1, channels + 1): second moments weighted towards objects, with a constant channel last."""
    sensitivity: Tensor
    """(channels, channels)."""


def fit_basis(backbone: Backbone, head: Head, frames: Sequence[np.ndarray], each: Map) -> Basis:
    """With C the channels' covariance near objects and G the head's sensitivity, diagonalise `sqrt(G) C sqrt(G)`.

    A unit of error then costs the head about the same in every code, so one quantiser step serves them all.
    """
    shape, widest = head.shape, max(head.shape.channels)
    means, analyses, syntheses = [], [], []
    for by_frame in zip(*each(partial(_frame_statistics, backbone, head), frames, range(len(frames)))):
        pooled = _Statistics(*(torch.stack(part).mean(0) for part in zip(*by_frame)))
        analysis = _analysis(pooled)
        padding = (0, widest - len(analysis))
        means.append(F.pad(pooled.means, padding))
        analyses.append(F.pad(analysis, 2 * padding))
        syntheses.append(F.pad(analysis.inverse(), 2 * padding))
    matrices = [own[0] if shape.shared else torch.stack(own) for own in (analyses, syntheses)]
    return Basis(shape, *(array.float().contiguous() for array in (torch.cat(means), *matrices)))


def _groups(shape: PyramidShape) -> list[Sequence[int]]:
    return [shape.levels] if shape.shared else [[level] for level in shape.levels]


def _analysis(statistics: _Statistics) -> Tensor:
    means, moments, sensitivity = statistics
    identity = torch.eye(means.shape[1], dtype=torch.float64)
    centring = torch.cat([identity.expand(len(means), -1, -1), -means[:, :, None]], 2)
    covariance, cells = (centring @ moments @ centring.mT).sum(0), moments[:, -1, -1].sum()
    weights, directions = torch.linalg.eigh(_unit_trace(sensitivity) + _FLOOR * identity / len(identity))
    root = directions * weights.sqrt() @ directions.T
    variances, axes = torch.linalg.eigh(root @ covariance @ root / cells)
    axes = axes.flip(1)
    axes *= axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # an eigenvector's sign is arbitrary
    return axes.T @ root / variances.sum().clamp(min=1e-12).sqrt()


def _frame_statistics(backbone: Backbone, head: Head, frame: np.ndarray, seed: int) -> list[_Statistics]:
    """For each group of levels."""
    pyramid, random = backbone(frame), torch.Generator().manual_seed(seed)
    with torch.enable_grad():
        leaves = {level: planes.detach().requires_grad_() for level, planes in pyramid.items()}
        boxes, probes = head.probes(leaves, size_of(frame))
        gradients = [_gradient_rows(probe, leaves, random) for probe in probes]
    found = []
    for levels in _groups(head.shape):
        means, moments, width = [], [], head.shape.width(levels[0])
        for level in levels:
            cells = F.pad(_cells(pyramid[level]), (0, 1), value=1)
            weights = boxes.region_mask(level).view(-1, 1).to(cells) + _BACKGROUND_WEIGHT
            means.append(cells[:, :-1].mean(0).double().cpu())
            moments.append(_outer(cells.mul_(weights.sqrt())))
        sensitivity = torch.zeros(width, width, dtype=torch.float64)
        for probe, rows in zip(probes, gradients):
            sensitivity += probe.share * _unit_trace(_outer(torch.cat([rows[level] for level in levels])))
        found.append(_Statistics(torch.stack(means), torch.stack(moments), sensitivity))
    return found


def _gradient_rows(probe: Probe, leaves: Pyramid, random: torch.Generator) -> dict[int, Tensor]:
    """By level, the gradient of the randomly signed outputs, in the cells that have one: (cells, channels)."""
    signed = [(output * weight.detach() * _signs(output, random)).sum() for output, weight in probe.outputs]
    gradients = torch.autograd.grad(signed, list(leaves.values()), materialize_grads=True, retain_graph=True)
    return {level: rows[rows.any(1)] for level, rows in zip(leaves, map(_cells, gradients))}


def _signs(like: Tensor, random: torch.Generator) -> Tensor:
    return (torch.randint(2, like.shape, generator=random) * 2 - 1).to(like)


def _cells(planes: Tensor) -> Tensor:
    return planes[0].flatten(1).T


def _outer(rows: Tensor) -> Tensor:
    return (rows.T @ rows).double().cpu()


def _unit_trace(matrix: Tensor) -> Tensor:
    return matrix / matrix.trace().clamp(min=1e-30)
