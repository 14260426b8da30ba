"""What extraction, calibration and inference need from a detector: frames to a pyramid, and a pyramid to instances.

A family implements the abstract methods. The others have plain defaults, which it may replace with faster ones.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from f2f.core import weight_files
from f2f.core.instances import Instances, Size
from f2f.core.weight_files import WeightFile
from f2f.pipeline.detectors.boxes import Boxes
from f2f.storage.basis import Basis
from f2f.storage.layout import TILE
from f2f.storage.pyramid import PyramidShape
from f2f.storage.records import Resizing

Pyramid = dict[int, Tensor]
"""By level, float32 (1, channels or codes, height, width)."""


class Limits(NamedTuple):
    """How much work a head does on a frame."""

    candidates: int = 1000
    """How many places it looks at closely: a two-stage detector's proposals."""
    min_score: float = 0.05
    detections: int = 100


class Probe(NamedTuple):
    """Some of a head's outputs, differentiable in the features. Their gradients say which directions matter."""

    share: float
    """Of the sensitivity, against the other probes'."""
    outputs: Sequence[tuple[Tensor, Tensor]]
    """Each with a weight for every element, such as how undecided it is."""


class Backbone(ABC):
    """Frames to features or, with a basis, to codes."""

    def __init__(self, basis: Basis | None) -> None:
        self._basis = basis

    def __call__(self, frame: np.ndarray, count: int | None = None) -> Pyramid:
        """The first `count` channels or codes."""
        return self.outputs(self.trunk(frame), count)

    @abstractmethod
    def trunk(self, frame: np.ndarray) -> Pyramid:
        """The features of an RGB frame (height, width, 3) with values from 0 to 255, on `PyramidShape.grid`.

        A backbone that replaces the next two methods may stop short of its last layer, and compute less there.
        """

    def outputs(self, trunk: Pyramid, count: int | None = None) -> Pyramid:
        """The first `count` channels or codes of the levels that are given."""
        if self._basis:
            return {level: self._basis.encode(planes, level, count) for level, planes in trunk.items()}
        return {level: planes[:, :count] for level, planes in trunk.items()}

    def outputs_in(self, trunk: Pyramid, level: int, tiles: Tensor, codes: slice) -> Tensor:
        """Some codes in some tiles only, given by (row, column): (tiles, codes, 4, 4)."""
        return self.outputs({level: cut_tiles(trunk[level], tiles)}, codes.stop)[level][:, codes]


class Head(ABC):
    """Features or, with a basis, their first `codes` codes, to instances. It may be called from several threads."""

    def __init__(self, shape: PyramidShape, basis: Basis | None, codes: int | None) -> None:
        self.shape, self.basis, self.codes = shape, basis, codes

    @abstractmethod
    def __call__(self, pyramid: Pyramid, size: Size, out_size: Size | None = None) -> Instances:
        """Instances of a frame that the backbone saw at `size`, drawn at `out_size` if that differs."""

    def features(self, pyramid: Pyramid) -> Pyramid:
        """The input, decoded if it is codes."""
        return {level: self.basis.decode(x, level) for level, x in pyramid.items()} if self.basis else pyramid

    def boxes(self, pyramid: Pyramid, size: Size) -> Boxes:
        """A quick guess at where the objects are. Extraction asks for one on every frame."""
        found = self(pyramid, size)
        corners = np.array([item.box for item in found]).reshape(-1, 4)
        return Boxes(corners, np.array([item.score for item in found]), size, self.shape)

    def probes(self, pyramid: Pyramid, size: Size) -> tuple[Boxes, Sequence[Probe]]:
        """For fitting a basis. Without probes, the basis is the principal components of the features near objects."""
        with torch.no_grad():
            return self.boxes(pyramid, size), ()

    def untrained_labels(self, pyramid: Pyramid, size: Size) -> set[int]:
        """Those that it gives practically no probability anywhere in a frame, as it does the gaps in COCO's 91."""
        return set()


class Detector(ABC):
    """A detector's weights and what they say of themselves."""

    family: ClassVar[str]
    """The name of its folder in this package, or of its entry point in the group `f2f.detectors`."""
    shape: PyramidShape
    classes: tuple[str, ...]
    """Names by label; the first is the background."""
    limits: Limits = Limits()
    input_size: Size | None = None
    """The shorter side and the most for the longer one that it runs at. None is a frame's own size."""
    resizing: Resizing = "torchvision"

    @classmethod
    @abstractmethod
    def load(cls, source: str | Path) -> Self | None:
        """From what a user passed as `--detector`; None if that is another family's."""

    @classmethod
    @abstractmethod
    def from_file(cls, file: WeightFile, origin: str) -> Self:
        """The inverse of `to_file`. `origin` names the file in errors."""

    @abstractmethod
    def to_file(self) -> WeightFile:
        """For a store to carry. At most one key of metadata, so that the same detector gives the same bytes."""

    @abstractmethod
    def backbone(self, dtype: torch.dtype, basis: Basis | None = None) -> Backbone:
        """On `hardware.device()`. It may compute in `dtype`."""

    @abstractmethod
    def head(
        self, dtype: torch.dtype, basis: Basis | None = None, codes: int | None = None, limits: Limits | None = None
    ) -> Head:
        """Likewise, and with its own limits unless others are given."""

    @property
    def digest(self) -> str:
        """A hash of all that its features depend on, but for the input size."""
        file = self.to_file()
        return weight_files.digest(file.tensors, dict(file.metadata))

    @property
    def assumptions(self) -> Mapping[str, str]:
        """What had to be assumed about it, as a phrase for each key of a TOML file that could say otherwise."""
        return {}

    def at_size(self, input_size: Size | None) -> Self:
        resized = copy.copy(self)
        resized.input_size = input_size
        return resized


def cut_tiles(planes: Tensor, tiles: Tensor, margin: int = 0) -> Tensor:
    """From (1, channels, height, width), the tiles at (row, column) with a margin of cells. Outside it is zero."""
    height, width = planes.shape[-2:]
    offsets = torch.arange(-margin, TILE + margin, device=planes.device)
    y, x = TILE * tiles[:, 0, None, None] + offsets[:, None], TILE * tiles[:, 1, None, None] + offsets
    cells = planes[0].permute(1, 2, 0).flatten(0, 1)
    cut = cells.index_select(0, (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten())
    cut[((y < 0) | (y >= height) | (x < 0) | (x >= width)).flatten()] = 0
    return cut.view(len(tiles), len(offsets), len(offsets), cells.shape[1]).permute(0, 3, 1, 2)
