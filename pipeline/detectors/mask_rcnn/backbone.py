"""Pixels to the feature pyramid, or straight to its codes."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import FrozenBatchNorm2d

from f2f.core import hardware
from f2f.pipeline.detectors.base import Backbone, Pyramid, cut_tiles
from f2f.pipeline.detectors.mask_rcnn.detectron import LEVELS
from f2f.pipeline.detectors.mask_rcnn.weights import Weights
from f2f.storage.basis import Basis

_TILE_BATCH = 16


class ResNetFPN(Backbone):
    """The ResNet and FPN at a frame's own size: channels last, BatchNorm folded into the convolutions.

    With a `basis`, the projection is folded into the FPN's output convolutions too, so the backbone gives codes,
    and those that are not asked for cost nothing.
    """

    def __init__(self, weights: Weights, dtype: torch.dtype, basis: Basis | None = None) -> None:
        super().__init__(basis)
        backbone = weights.model().backbone.requires_grad_(False)
        fold_norms(backbone)
        outputs = [block[0] for block in backbone.fpn.layer_blocks]
        if basis is not None:
            analysis = basis.analysis.double()
            for conv, mean in zip(outputs, basis.mean):
                conv.weight.copy_(torch.einsum("kc,cihw->kihw", analysis, conv.weight.double()))
                conv.bias.copy_(analysis @ (conv.bias - mean).double())
        self.device, self.dtype = hardware.device(), dtype
        backbone.to(self.device, dtype, memory_format=torch.channels_last)
        self._body, self._laterals, self._outputs = backbone.body, backbone.fpn.inner_blocks, outputs
        shape = weights.architecture
        self._mean = 255 * torch.tensor(shape.pixel_mean * shape.frames, device=self.device)
        self._std = 255 * torch.tensor(shape.pixel_std * shape.frames, device=self.device)

    @torch.no_grad()
    def trunk(self, frame: np.ndarray) -> Pyramid:
        """Everything before the output convolutions. The frame is padded to a multiple of 32, as in torchvision."""
        pixels = (torch.tensor(np.ascontiguousarray(frame), device=self.device) - self._mean) / self._std
        height, width = frame.shape[:2]
        padded = F.pad(pixels.to(self.dtype), (0, 0, 0, -width % 32, 0, -height % 32))
        stages = self._body(padded[None].permute(0, 3, 1, 2)).values()
        trunk = {level: lateral(stage) for level, lateral, stage in zip(LEVELS, self._laterals, stages)}
        for coarse, fine in pairwise(reversed(LEVELS)):
            trunk[fine] += F.interpolate(trunk[coarse], scale_factor=2.0)
        return trunk

    def outputs(self, trunk: Pyramid, count: int | None = None) -> Pyramid:
        return {
            level: F.conv2d(trunk[level], conv.weight[:count], conv.bias[:count], padding=1).float()
            for level, conv in zip(LEVELS, self._outputs)
            if level in trunk
        }

    def outputs_in(self, trunk: Pyramid, level: int, tiles: Tensor, codes: slice) -> Tensor:
        """Some codes in some tiles only, given by (row, column): (tiles, codes, 4, 4)."""
        conv = self._outputs[LEVELS.index(level)]
        # Whole batches, because each new shape has a kernel compiled for it.
        batched = F.pad(tiles, (0, 0, 0, -len(tiles) % _TILE_BATCH))
        return F.conv2d(cut_tiles(trunk[level], batched, 1), conv.weight[codes], conv.bias[codes])[: len(tiles)].float()


def fold_norms(network: nn.Module) -> None:
    """In torchvision's blocks each norm is registered right after the convolution that it follows."""
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                setattr(parent, name, nn.Identity())
