"""The default model of runs of format 2. It scales a cell's whole motion, the camera's part too."""

import torch
from torch import Tensor

from f2f.trainer.models.motion import MotionModel


class SecondMotionModel(MotionModel):
    INPUTS, OUTPUTS = 16, 13

    def _planned(self, changes: Tensor, strength: Tensor, looks: list[Tensor]) -> Tensor:
        to_speed, to_curve, push, bend, rest = self._network(changes, changes, looks).split([3, 3, 2, 2, 3], 1)
        steady = rest.new_tensor([1, -0.3, 0])[:, None, None]
        paths = torch.cat([0.3 * to_speed + steady, 0.2 * push, 0.1 * to_curve, 0.06 * bend], 1)
        return torch.cat([self.reach * paths, rest], 1)
