"""Making the cells in and around each object follow that object's move, on every level."""

import cv2
import numpy as np
import torch
from torch import Tensor

from f2f.core.instances import Instances, Size, drawn
from f2f.inference.mask_motion import Moves

_LEAST_SCORE = 0.3
_REACH = 3
"""In a level's own cells. A head reads the cells around an object too."""


class Guide:
    """Which object each cell of the finest level is nearest to. `cell` is that level's stride in the masks' pixels."""

    def __init__(self, found: Instances, cell: float) -> None:
        grid: Size = (max(round(found.size[0] / cell), 1), max(round(found.size[1] / cell), 1))
        surest_last = [(at + 1, item) for at, item in enumerate(found) if item.score >= _LEAST_SCORE][::-1]
        ids = drawn(((id_, item.mask.scaled(found.size, grid)) for id_, item in surest_last), grid)
        self._cell, self._owners = cell, None
        if ids.any():
            self._distances, nearest = cv2.distanceTransformWithLabels(
                (ids == 0).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
            )
            self._owners = ids[ids > 0][nearest - 1] - 1

    def redirected(self, flow: Tensor, moves: Moves, coarser: int) -> Tensor:
        """The forward flow of a level whose cells are `coarser` times as wide as the finest's."""
        if self._owners is None:
            return flow
        cell, (height, width) = coarser * self._cell, flow.shape[-2:]
        under = np.ix_(
            *(
                (coarser * np.arange(n) + coarser // 2).clip(max=most - 1)
                for n, most in zip((height, width), self._owners.shape)
            )
        )
        growths = moves.scales - 1
        affine = np.column_stack([growths, (moves.shifts - growths * moves.centres) / cell, moves.sigmas / cell])
        owners = torch.from_numpy(self._owners[under]).to(flow.device, torch.int32)
        growth_x, growth_y, x, y, sigma = flow.new_tensor(affine)[owners].unbind(2)
        columns, rows = (torch.arange(n, device=flow.device) + 0.5 for n in (width, height))
        own = torch.stack([x + growth_x * columns, y + growth_y * rows[:, None], sigma])
        return flow.lerp(own, flow.new_tensor((_REACH + 1 - self._distances[under] / coarser).clip(0, 1)))
