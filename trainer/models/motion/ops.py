"""Operations on flow. A flow is (batch, 2, height, width): x then y, in cells."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resized(planes: Tensor, size: Sequence[int]) -> Tensor:
    return planes if planes.shape[-2:] == tuple(size) else F.interpolate(planes, size, mode="bilinear")


def pooled(planes: Tensor, cells: int) -> Tensor:
    """Means of squares of `cells`, a power of two. On a processor, this is several times as fast as `avg_pool2d`."""
    if cells == 1:
        return planes
    if any(odd := [side % 2 for side in planes.shape[-2:]]):
        planes = F.pad(planes, (0, odd[1], 0, odd[0]), mode="replicate")
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return pooled((rows[..., ::2] + rows[..., 1::2]).mul_(0.25), cells // 2)


def squashed(planes: Tensor) -> Tensor:
    """The inverse hyperbolic sine, which torch does not vectorise."""
    return (planes.abs() + (planes.square() + 1).sqrt()).log().copysign(planes)


def blurred(planes: Tensor) -> Tensor:
    """The mean over each cell's 3x3 neighbourhood."""
    padded = F.pad(planes, (1, 1, 1, 1), mode="replicate")
    rows = (padded[..., :-2] + padded[..., 1:-1]).add_(padded[..., 2:])
    return (rows[..., :-2, :] + rows[..., 1:-1, :]).add_(rows[..., 2:, :]).div_(9)


def slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    padded = F.pad(planes / 2, (1, 1, 1, 1), mode="replicate")
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def targets(flow: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y that each cell is displaced to."""
    height, width = flow.shape[-2:]
    return (
        torch.arange(width, device=flow.device) + flow[:, 0],
        torch.arange(height, device=flow.device)[:, None] + flow[:, 1],
    )


def warp(planes: Tensor, flow: Tensor) -> Tensor:
    """Each cell takes the value that lies `flow` away from it."""
    (x, y), (height, width) = targets(flow), planes.shape[-2:]
    grid = torch.stack([(x + 0.5) * (2 / width) - 1, (y + 0.5) * (2 / height) - 1], -1)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def splat(inputs: Sequence[Tensor], flow: Tensor, weight: Tensor) -> list[Tensor]:
    """Each cell adds its weighted values to the four cells around the place `flow` away. What leaves is lost."""
    batch, _, height, width = flow.shape
    x, y = targets(flow)
    x, y = x.nan_to_num().clamp(-1, width) + 1, y.nan_to_num().clamp(-1, height) + 1  # a border takes what leaves
    left, top, pitch = x.floor(), y.floor(), width + 3
    rows = top.long() + (height + 3) * torch.arange(batch, device=flow.device)[:, None, None]
    corners = (rows * pitch + left.long()).flatten().int()
    places = torch.stack([corners + offset for offset in (0, 1, pitch, pitch + 1)], 1).flatten()
    across, down = x - left, y - top
    shares = torch.stack([a * b * weight[:, 0] for a in (1 - down, down) for b in (1 - across, across)], -1).flatten()
    # Sorted by where they land, the sums are one gather, which is twice as fast as scattering, and repeatable on a GPU.
    order, counts = places.argsort(stable=True), torch.bincount(places, minlength=batch * (height + 3) * pitch)
    cells, starts, shares = order >> 2, counts.cumsum(0) - counts, shares[order]

    def landed(planes: Tensor) -> Tensor:
        values = planes.permute(0, 2, 3, 1).contiguous().flatten(0, 2)
        total = F.embedding_bag(cells, values, starts, mode="sum", per_sample_weights=shares)
        return total.view(batch, height + 3, pitch, -1)[:, 1:-2, 1:-2].permute(0, 3, 1, 2)

    return list(map(landed, inputs))
