"""Mask R-CNN, cut in two at the feature pyramid: torchvision's two models, detectron2's, and those of `finetune`."""

from pathlib import Path
from typing import Self

import torch

from f2f.core.instances import Size
from f2f.core.weight_files import WeightFile
from f2f.pipeline.detectors.base import Detector, Limits
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights
from f2f.storage.basis import Basis
from f2f.storage.pyramid import PyramidShape


class MaskRCNNDetector(Detector):
    family = "mask_rcnn"

    def __init__(self, weights: Weights) -> None:
        self.weights, own = weights, weights.architecture
        self.shape, self.classes, self.input_size = PyramidShape.fpn(own.channels), own.classes, own.input_size
        self.limits = Limits(own.proposals, own.min_score, own.detections)
        self.resizing = "detectron2" if own.family == "detectron2" else "torchvision"

    @classmethod
    def load(cls, source: str | Path) -> Self:
        return cls(load_weights(source))

    @classmethod
    def from_file(cls, file: WeightFile, origin: str) -> Self:
        return cls(Weights.from_file(file, origin))

    def to_file(self) -> WeightFile:
        return self.weights.to_file()

    def backbone(self, dtype: torch.dtype, basis: Basis | None = None) -> ResNetFPN:
        return ResNetFPN(self.weights, dtype, basis)

    def head(
        self, dtype: torch.dtype, basis: Basis | None = None, codes: int | None = None, limits: Limits | None = None
    ) -> MaskRCNNHead:
        return MaskRCNNHead(self.weights, dtype, basis, codes, limits)

    @property
    def digest(self) -> str:
        return self.weights.digest

    @property
    def assumptions(self) -> dict[str, str]:
        return self.weights.assumed

    def at_size(self, input_size: Size | None) -> Self:
        return type(self)(self.weights.at_size(input_size))


Family = MaskRCNNDetector
