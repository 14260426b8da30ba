"""detectron2's Mask R-CNN R50-FPN in torchvision's terms: its weights, and the parts that compute differently."""

import codecs
import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from itertools import product
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, box_area, roi_align

from f2f.core.errors import F2FError
from f2f.storage.pyramid import PyramidShape

LEVELS = PyramidShape.fpn(1).levels
CITYSCAPES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
PIXEL_MEAN = (103.53, 116.28, 123.675)
"""Of blue, green and red."""

_RENAMES = {
    r"^backbone\.bottom_up\.stem\.": "backbone.body.",
    r"^backbone\.bottom_up\.res(\d)": lambda found: f"backbone.body.layer{int(found[1]) - 1}",
    r"conv(\d)\.norm": r"bn\1",
    r"shortcut\.norm": "downsample.1",
    r"shortcut": "downsample.0",
    r"fpn_lateral(\d)": lambda found: f"fpn.inner_blocks.{int(found[1]) - 2}.0",
    r"fpn_output(\d)": lambda found: f"fpn.layer_blocks.{int(found[1]) - 2}.0",
    r"^proposal_generator\.rpn_head\.conv": "rpn.head.conv.0.0",
    r"^proposal_generator\.rpn_head\.objectness_logits": "rpn.head.cls_logits",
    r"^proposal_generator\.rpn_head\.anchor_deltas": "rpn.head.bbox_pred",
    r"box_head\.fc(\d)": lambda found: f"box_head.fc{int(found[1]) + 5}",
    r"mask_head\.mask_fcn(\d)": lambda found: f"mask_head.{int(found[1]) - 1}.0",
    r"mask_head\.deconv": "mask_predictor.conv5_mask",
    r"mask_head\.predictor": "mask_predictor.mask_fcn_logits",
}
_ARRAY_PARTS = {
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy.core.numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): codecs.encode,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _ARRAY_PARTS[module.replace("numpy._core", "numpy.core"), name]


def read_pickle(file: IO[bytes]) -> dict[str, Tensor]:
    """A model zoo file. One that names anything but arrays and dictionaries raises, with nothing run."""
    content = _ArraysOnly(file, encoding="latin1").load()
    return {name: torch.tensor(value) for name, value in content.get("model", content).items()}


def is_detectron(tensors: Mapping[str, Tensor]) -> bool:
    return any(name.startswith("backbone.bottom_up.") for name in tensors)


def held_settings(tensors: Mapping[str, Tensor], origin: str) -> dict[str, Any]:
    """The pixel statistics and anchors, under the keys of a TOML file. Only some versions of detectron2 save them."""
    held: dict[str, Any] = {
        key: _rounded(tensors[key].expand(3, 1, 1) if tensors[key].numel() == 1 else tensors[key])
        for key in ("pixel_mean", "pixel_std")
        if key in tensors
    }
    levels = [_anchors(tensors[name], origin) for name in sorted(tensors) if "cell_anchors" in name]
    if levels:
        held["anchor_sizes"], ratios = zip(*levels)
        held["aspect_ratios"] = ratios[0] if len(set(ratios)) == 1 else ratios
    return held


def _anchors(corners: Tensor, origin: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The sizes and the aspect ratios that one level's anchors are made from."""
    widths, heights = (corners[:, 2:] - corners[:, :2]).double().T
    pairs = list(zip(_rounded((widths * heights).sqrt()), _rounded(heights / widths)))
    sizes, ratios = (tuple(dict.fromkeys(values)) for values in zip(*pairs))
    if pairs != list(product(sizes, ratios)):
        raise F2FError(f"{origin} has anchors that are not every size at every aspect ratio, which f2f cannot run.")
    return sizes, ratios


def _rounded(values: Tensor) -> tuple[float, ...]:
    """Without float32's noise, so that a default that was saved equals the default."""
    return tuple(float(f"{value:.6g}") for value in values.flatten().tolist())


def converted(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """torchvision's names, and the background as the first class where it was the last or absent."""
    state = {}
    for name, value in tensors.items():
        if name.startswith("pixel_") or "cell_anchors" in name:
            continue
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        if "box_predictor.cls_score" in name:
            value = value.roll(1, 0)
        elif rows := 4 * ("box_predictor.bbox_pred" in name) + ("mask_fcn_logits" in name):
            value = torch.cat([value.new_zeros(rows, *value.shape[1:]), value])
        state[name] = value
    return state


class ExactAnchors(AnchorGenerator):
    """Corners are not rounded, ratios vary fastest, and strides are the levels' own, whatever the frame's size."""

    def generate_anchors(self, scales: list[int], aspect_ratios: list[float], *_: object) -> Tensor:
        tall = torch.tensor(aspect_ratios).sqrt()
        return torch.cat([scale * torch.stack([-1 / tall, -tall, 1 / tall, tall], 1) / 2 for scale in scales])

    def grid_anchors(self, grid_sizes: list[list[int]], strides: list[list[Tensor]]) -> list[Tensor]:
        exact = [[torch.tensor(2 ** (LEVELS[0] + index))] * 2 for index in range(len(strides))]
        return super().grid_anchors(grid_sizes, exact)


class AlignedPooler(MultiScaleRoIAlign):
    """Cells' centres lie at half-pixels, and each bin takes as many samples as it has cells."""

    def __init__(self, side: int) -> None:
        super().__init__([str(index) for index in range(len(LEVELS))], side, sampling_ratio=0)

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: object) -> Tensor:
        rois = torch.cat([torch.cat([torch.full_like(own[:, :1], at), own], 1) for at, own in enumerate(boxes)])
        levels = (4 + (box_area(rois[:, 1:]).sqrt() / 224 + 1e-8).log2()).floor().clamp(LEVELS[0], LEVELS[-1])
        pooled = x["0"].new_zeros(len(rois), x["0"].shape[1], *self.output_size)
        for name, level in zip(self.featmap_names, LEVELS):
            chosen = levels == level
            pooled[chosen] = roi_align(x[name], rois[chosen], self.output_size, 2.0**-level, 0, aligned=True)
        return pooled
