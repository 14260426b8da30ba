"""The network of Luc et al. (2018). It regresses the next frame's features directly, on all channels."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.core import hardware
from f2f.core.windows import INPUT_FRAMES
from f2f.trainer.level_model import LevelModel, Prediction

_LAYERS = ((1, 1, 2), (3, 2, 2), (3, 2, 2), (3, 4, 1), (3, 4, 1), (3, 2, 1), (7, 1, 1))


class PaperModel(LevelModel):
    """One subnetwork, or three from coarse to fine on P2. Only the coarsest has the shape of P5's, to start from."""

    reads_features = True
    # The paper's optimisers and learning rates. The shares are those of its schedule in `recipes/cityscapes.toml`.
    recipe: ClassVar = {
        "p5_first_share": 0.573476,
        "optimiser": "sgd",
        "learning_rate": 1e-2,
        "finetune_learning_rate": 2e-4,
        "anneal": False,
        "finetune_share": 0.271071,
        "batch": 1,
        "crop_pixels": 0,
        "augment": False,
        "object_weight": 0,
        "max_gradient": 2,  # not the paper's: without it, these learning rates diverge on some detectors' features
        "p2": {"optimiser": "adam", "learning_rate": 5e-5, "finetune_learning_rate": 1e-5},
        "p4": {"learning_rate": 5e-3, "finetune_learning_rate": 1e-4},
        "p5": {"batch": 4, "finetune_learning_rate": 5e-4, "finetune_share": 0.426524},
    }

    def __init__(
        self, channels: int, level: int, *, layers: Sequence[Sequence[int]] = _LAYERS, p2_scales: int = 3
    ) -> None:
        """Each layer is a kernel, a dilation, and a width as a multiple of the channels."""
        super().__init__()
        self.coarsest = _subnetwork(INPUT_FRAMES * channels, channels, layers)
        refiners = range(p2_scales - 1 if level == 2 else 0)
        self.refiners = nn.ModuleList(_subnetwork((INPUT_FRAMES + 1) * channels, channels, layers) for _ in refiners)

    def forward(self, past: list[Tensor]) -> Prediction:
        with hardware.autocast(past[-1].shape[1]):
            return self._coarse_to_fine(torch.cat(past, 1))

    def _coarse_to_fine(self, stacked: Tensor) -> Prediction:
        stride = 2 ** len(self.refiners)
        frame = self.coarsest(stacked[..., ::stride, ::stride]).float()
        auxiliary = []
        for refiner in self.refiners:
            auxiliary.append((frame, stride, 1.0))
            stride //= 2
            inputs = stacked[..., ::stride, ::stride]
            coarse = F.interpolate(frame, inputs.shape[-2:], mode="bilinear", align_corners=True)
            frame = coarse + refiner(torch.cat([inputs, coarse], 1))
        return Prediction(frame, auxiliary)


def _subnetwork(inputs: int, channels: int, layers: Sequence[Sequence[int]]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for kernel, dilation, multiple in layers:
        conv = nn.Conv2d(inputs, multiple * channels, kernel, padding=dilation * (kernel // 2), dilation=dilation)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        nn.init.zeros_(conv.state_dict()["bias"])
        modules += [conv, nn.ReLU(inplace=True)]
        inputs = conv.out_channels
    return nn.Sequential(*modules[:-1])


Model = PaperModel
