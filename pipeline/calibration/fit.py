"""Finding the basis: the directions in which objects' features both vary and move the head's outputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.pipeline.detector.backbone import Backbone, Pyramid
from f2f.pipeline.detector.head import Head, Size
from f2f.pipeline.detector.scout import Sightings
from f2f.pipeline.runtime.hardware import Map
from f2f.pipeline.sources.sizes import size_of
from f2f.storage.basis import Basis
from f2f.storage.layout import LEVELS

_FLOOR = 0.3
"""Sensitivity granted to every direction, against a total of 1 for those that the sample's objects needed."""
_BACKGROUND_WEIGHT = 0.02
_PROPOSALS, _MASKS = 48, 6
_PROPOSAL_SHARE = 0.25
"""Of the proposal network in the sensitivity, against 1 each for the box head and the mask head."""


def fit_basis(backbone: Backbone, head: Head, frames: Sequence[np.ndarray], each: Map) -> Basis:
    """With C the channels' covariance near objects and G the head's sensitivity, diagonalise `sqrt(G) C sqrt(G)`.

    A unit of error then costs the head about the same in every code, so one rounding step serves them all.
    """
    parts = zip(*each(partial(_statistics, backbone, head), frames, range(len(frames))))
    means, moments, sensitivity = (torch.stack(part).mean(0) for part in parts)
    identity = torch.eye(means.shape[1], dtype=torch.float64)
    centring = torch.cat([identity.expand(len(LEVELS), -1, -1), -means[:, :, None]], 2)
    covariance, cells = (centring @ moments @ centring.mT).sum(0), moments[:, -1, -1].sum()

    weights, directions = torch.linalg.eigh(_unit_trace(sensitivity) + _FLOOR * identity / len(identity))
    root = directions * weights.sqrt() @ directions.T
    variances, axes = torch.linalg.eigh(root @ covariance @ root / cells)
    axes = axes.flip(1)
    axes *= axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # an eigenvector's sign is arbitrary
    analysis = axes.T @ root / variances.sum().clamp(min=1e-12).sqrt()
    return Basis(*(array.float().contiguous().cpu() for array in (means, analysis, analysis.inverse())))


def _statistics(backbone: Backbone, head: Head, frame: np.ndarray, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """By level, a frame's mean and its weighted second moments, with a constant channel last; and its sensitivity."""
    pyramid, size = backbone(frame), size_of(frame)
    with torch.no_grad():
        maps = head.maps(pyramid)
        proposals = head.propose(maps, size)[:_PROPOSALS]
        boxes, scores, labels = head.refine(maps, proposals, size)
    sightings, means, moments = Sightings(boxes.cpu().numpy(), scores.cpu().numpy(), size), [], []
    for level in LEVELS:
        cells = F.pad(_cells(pyramid[level]), (0, 1), value=1)
        means.append(cells[:, :-1].mean(0).double().cpu())
        moments.append(_outer(cells.mul_((sightings.near(level).view(-1, 1).to(cells) + _BACKGROUND_WEIGHT).sqrt())))
    random = torch.Generator().manual_seed(seed)
    sensitivity = _sensitivity(head, pyramid, size, proposals, boxes[:_MASKS], labels[:_MASKS], random)
    return torch.stack(means), torch.stack(moments), sensitivity


@torch.enable_grad()
def _sensitivity(
    head: Head, pyramid: Pyramid, size: Size, proposals: Tensor, boxes: Tensor, labels: Tensor, random: torch.Generator
) -> Tensor:
    """Outer products of the gradients of randomly signed head outputs, each weighted by how undecided it is."""
    leaves = {level: planes.detach().requires_grad_() for level, planes in pyramid.items()}
    maps = head.maps(leaves)
    logits, offsets = head.box_logits(maps, proposals, size)
    masks = head.mask_logits(maps, boxes, labels, size)
    # The proposal network has the same weights on every level, so P2, which is most of its cost, is left out.
    anchors, shifts = (
        torch.cat([planes.flatten(2) for planes in outputs], 2)[0] for outputs in head.rpn.head(list(maps.values())[1:])
    )
    classes = logits.softmax(1)
    foreground = classes * (torch.arange(classes.shape[1], device=classes.device) > 0)
    parts = [
        (_PROPOSAL_SHARE, [(anchors, _doubt(anchors.sigmoid())), (shifts, anchors.sigmoid().repeat_interleave(4, 0))]),
        (1.0, [(logits, _doubt(classes)), (offsets, foreground.repeat_interleave(4, 1))]),
        (1.0, [(masks, _doubt(masks.sigmoid()))]),
    ]
    products = []
    for share, outputs in parts:
        signed = [(output * weight.detach() * _signs(output, random)).sum() for output, weight in outputs]
        gradients = torch.autograd.grad(signed, list(leaves.values()), materialize_grads=True, retain_graph=True)
        rows = torch.cat([_cells(gradient) for gradient in gradients])
        products.append(share * _unit_trace(_outer(rows[rows.any(1)])))
    return torch.stack(products).sum(0)


def _doubt(probability: Tensor) -> Tensor:
    return (probability * (1 - probability)).sqrt()


def _signs(like: Tensor, random: torch.Generator) -> Tensor:
    return (torch.randint(2, like.shape, generator=random) * 2 - 1).to(like)


def _cells(planes: Tensor) -> Tensor:
    return planes[0].flatten(1).T


def _outer(rows: Tensor) -> Tensor:
    return (rows.T @ rows).double().cpu()


def _unit_trace(matrix: Tensor) -> Tensor:
    return matrix / matrix.trace().clamp(min=1e-30)
