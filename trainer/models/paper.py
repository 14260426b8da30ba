"""The network of Luc et al. (2018). It paints the next frame's features from nothing, on all channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.models.base import LevelModel, Step

_LAYERS = ((1, 1, 2), (3, 2, 2), (3, 2, 2), (3, 4, 1), (3, 4, 1), (3, 2, 1), (7, 1, 1))
"""Kernel, dilation, and width as a multiple of the detector's channels."""


class PaperModel(LevelModel):
    """One subnetwork, or three from coarse to fine on P2. Only the coarsest has the shape of P5's, to start from."""

    def __init__(self, channels: int, level: int) -> None:
        super().__init__()
        self.coarsest = _subnetwork(INPUT_FRAMES * channels, channels)
        refiners = range(2 if level == 2 else 0)
        self.refiners = nn.ModuleList(_subnetwork((INPUT_FRAMES + 1) * channels, channels) for _ in refiners)

    def forward(self, past: list[Tensor]) -> Step:
        stacked, stride = torch.cat(past, 1), 2 ** len(self.refiners)
        frame = self.coarsest(stacked[..., ::stride, ::stride]).float()
        drafts = []
        for refiner in self.refiners:
            drafts.append((frame, stride, 1.0))
            stride //= 2
            inputs = stacked[..., ::stride, ::stride]
            coarse = F.interpolate(frame, inputs.shape[-2:], mode="bilinear", align_corners=True)
            frame = coarse + refiner(torch.cat([inputs, coarse], 1))
        return Step(frame, drafts)


def _subnetwork(inputs: int, channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for kernel, dilation, multiple in _LAYERS:
        conv = nn.Conv2d(inputs, multiple * channels, kernel, padding=dilation * (kernel // 2), dilation=dilation)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        nn.init.zeros_(conv.state_dict()["bias"])
        layers += [conv, nn.ReLU(inplace=True)]
        inputs = conv.out_channels
    return nn.Sequential(*layers[:-1])
