"""Each object's flow into a frame: (objects, 3), a shift in x and y in pixels and a growth about its centre."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.instances import Instances
from f2f.inference.mask_motion import LEAST_SPREAD
from f2f.trainer.models.motion.ops import slopes

_POINTS = 100
_CODES, _ROUNDS, _DAMPING = 16, 4, 0.003
_RELUCTANCE = 1.5
"""How many times better another start must match than the first."""


def points_of(found: Instances) -> np.ndarray:
    """The same number from each mask, evenly spread: (objects, points, x and y)."""
    points = np.empty((len(found), _POINTS, 2), np.float32)
    for own, item in zip(points, found):
        inside = np.flatnonzero(item.mask.patch)
        y, x = np.divmod(inside[np.arange(1, 2 * _POINTS, 2) * len(inside) // (2 * _POINTS)], item.mask.patch.shape[1])
        own[:, 0], own[:, 1] = x + item.mask.left + 0.5, y + item.mask.top + 0.5
    return points


def fitted(points: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """From a dense flow's values at the points. The median ignores those that show the background."""
    shift, offsets = np.median(velocities, 1), points - points.mean(1, keepdims=True)
    spread = np.square(offsets).sum(2).mean(1) + LEAST_SPREAD
    return np.column_stack([shift, ((velocities - shift[:, None]) * offsets).sum(2).mean(1) / spread])


def sampled(planes: Tensor, cells: Tensor) -> Tensor:
    """(1, channels, height, width) at (..., x and y), as (..., channels)."""
    grid = cells.reshape(1, -1, 1, 2) * (2 / cells.new_tensor(planes.shape[:1:-1])) - 1
    values = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return values[0, :, :, 0].T.unflatten(0, cells.shape[:-1])


@torch.no_grad()
def registered(newer: Tensor, older: Tensor, cell: float, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """By Lucas-Kanade on one level's codes, with each object as one patch. A dense flow falls short at its outline.

    Args:
        cell: The level's stride, in the pixels of the points.
        starts: (objects, guesses, 3). It goes on from the one that matches best.
    """
    newer, older, units = newer[:, :_CODES], older[:, :_CODES], np.array([cell, cell, 1], np.float32)
    here, flows = (torch.from_numpy(x.astype(np.float32)).to(newer.device) for x in (points / cell, starts / units))
    offsets, limit = here - here.mean(1, keepdim=True), here.new_tensor(newer.shape[:1:-1]) - 1
    codes, dx, dy = sampled(torch.cat([newer, *slopes(newer)], 1), here).chunk(3, -1)
    jacobian = torch.stack([dx, dy, dx * offsets[..., :1] + dy * offsets[..., 1:]], -1)
    products = jacobian.mT @ jacobian

    def origins(flows: Tensor) -> Tensor:
        return here[:, None] - flows[:, :, None, :2] - flows[:, :, None, 2:] * offsets[:, None]

    costs = (sampled(older, origins(flows)[:, :, ::3]) - codes[:, None, ::3]).square().sum((2, 3))
    costs[:, 0] /= _RELUCTANCE
    flows = flows.take_along_dim(costs.argmin(1)[:, None, None], 1)
    for _ in range(_ROUNDS):
        there = origins(flows)[:, 0]
        errors = sampled(older, there) - codes
        squares, in_view = errors.square().sum(2), (here.minimum(there) > 1) & (here.maximum(there) < limit)
        weights = in_view.all(2) / (1 + squares / (squares.median(1, keepdim=True).values + 1e-6))
        hessian = torch.einsum("np,npij->nij", weights, products)
        damping = _DAMPING * (hessian[:, 0, 0] + hessian[:, 1, 1]) + 1e-6
        hessian = hessian + (damping[:, None] * here.new_tensor([1, 1, 4])).diag_embed()
        gradient = (weights[..., None] * errors).flatten(1)[:, None] @ jacobian.flatten(1, 2)
        flows = flows + torch.linalg.solve_ex(hessian, gradient.mT).result.mT
    return flows[:, 0].nan_to_num(0, 0, 0).cpu().numpy() * units
