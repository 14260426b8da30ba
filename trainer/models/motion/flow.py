"""The flow of one level's codes between two frames, to a fraction of a cell. Nothing here is learned."""

from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.storage.pyramid import for_level
from f2f.trainer.models.motion.ops import blurred, pooled, resized, slopes, warp

_CODES = 16
_SEARCH = {5: 3, 4: 2, 3: 1, 2: 0}
"""By log2 of the stride, coarse to fine, how many cells to each side are searched. Together they reach 136 pixels."""
_SHARPNESS, _RELUCTANCE, _DAMPING = 8, 0.1, 0.02


@torch.no_grad()
def measure(here: Tensor, there: Tensor, level: int) -> Tensor:
    """For each cell of `here`, where it lies in `there` (x, y), and how badly the two match: (batch, 3, h, w)."""
    coarsest = max(level, *_SEARCH)
    scales = {level: [frame[:, :_CODES].contiguous() for frame in (here, there)]}
    for stride in range(level, coarsest):
        scales[stride + 1] = [pooled(frame, 2) for frame in scales[stride]]
    flow = here.new_zeros(len(here), 2, 1, 1)
    for stride in sorted(scales, reverse=True):
        a, b = scales[stride]
        flow = 2 * resized(blurred(flow), a.shape[-2:])
        if radius := for_level(_SEARCH, stride):
            flow = flow + _search(a, warp(b, flow), radius)
        if stride <= level + 1:
            flow, mismatch = _refine(a, b, flow)
    return torch.cat([flow, mismatch], 1)


def chained(flows: Sequence[Tensor]) -> list[Tensor]:
    """Flows from frame to frame, each resampled along the paths that start at the first frame's cells."""
    history, so_far = [flows[0]], flows[0][:, :2]
    for flow in flows[1:]:
        history.append(warp(flow, so_far))
        so_far = so_far + history[-1][:, :2]
    return history


@torch.no_grad()
def measured_forward_flow(frames: Tensor, level: int) -> Tensor:
    """For frames (time, batch, codes, h, w), where each cell of the first lies in each later one."""
    leading, later = frames[:, :, :_CODES], len(frames) - 1
    flows = measure(leading[:-1].flatten(0, 1), leading[1:].flatten(0, 1), level).chunk(later)
    flow = torch.stack(chained(flows))[:, :, :2].cumsum(0).flatten(0, 1)
    for _round in range(2):  # each flow falls a little short, so the sum is corrected against the first frame itself
        flow, _ = _refine(leading[0].repeat(later, 1, 1, 1), leading[1:].flatten(0, 1), flow)
    return flow.unflatten(0, (later, -1))


def energy(codes: Tensor) -> Tensor:
    """How far each cell is from the level's mean, in the directions that the head listens to. Objects stand out."""
    return codes[:, :_CODES].square().sum(1, keepdim=True) + 0.05


def _search(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """The mean of the whole-cell offsets, weighted steeply by how well 3x3 patches match at each."""
    (height, width), padded = a.shape[-2:], F.pad(b, (radius,) * 4, mode="replicate")
    corners = list(product(range(2 * radius + 1), repeat=2))
    costs = torch.stack([(a - padded[..., y : y + height, x : x + width]).square_().sum(1) for x, y in corners], 1)
    offsets = torch.tensor(corners).to(a) - radius
    odds = -_SHARPNESS * (blurred(costs) + 1e-3).log() - _RELUCTANCE * offsets.square().sum(1)[:, None, None]
    return torch.einsum("bkhw,kd->bdhw", odds.softmax(1), offsets)


def _refine(a: Tensor, b: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """One damped Lucas-Kanade step over 3x3 cells, and the squared error before it."""
    (dx, dy), error, (u, v) = slopes(a), a - warp(b, flow), flow.unbind(1)
    xx, xy, yy, xe, ye, ee = (
        (p * q).sum(1) for p, q in ((dx, dx), (dx, dy), (dy, dy), (dx, error), (dy, error), (error, error))
    )
    sums = torch.stack([xx, xy, yy, xe + xx * u + xy * v, ye + xy * u + yy * v, u, v, ee], 1)
    xx, xy, yy, xe, ye, u, v, ee = blurred(sums).unbind(1)
    damping = _DAMPING * (xx + yy) + 1e-5
    xx, yy, xe, ye = xx + damping, yy + damping, xe + damping * u, ye + damping * v
    return torch.stack([yy * xe - xy * ye, xx * ye - xy * xe], 1) / (xx * yy - xy * xy)[:, None], ee[:, None]
