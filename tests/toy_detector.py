"""A detector family that shares nothing with Mask R-CNN: three levels of unequal widths, and no proposals.

Its objects are the blobs of strong colour. It implements only what the interface requires.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from scipy import ndimage

from f2f.core import hardware
from f2f.core.instances import Instance, Instances, regions
from f2f.core.weight_files import WeightFile
from f2f.pipeline.detectors.base import Backbone, Detector, Head
from f2f.storage.pyramid import PyramidShape

SHAPE = PyramidShape.of({3: 12, 4: 20, 6: 40})


class ToyBackbone(Backbone):
    def __init__(self, filters, basis):
        super().__init__(basis)
        self.filters = filters

    def trunk(self, frame):
        pixels = torch.tensor(frame).permute(2, 0, 1)[None] / 255
        height, width = SHAPE.grid(frame.shape[:2], 0)
        pixels = F.pad(pixels, (0, width - frame.shape[1], 0, height - frame.shape[0])).to(hardware.device())
        colourful = (pixels.amax(1, keepdim=True) - pixels.amin(1, keepdim=True) > 0.3).float()
        pyramid = {}
        for level in SHAPE.levels:
            cells = F.avg_pool2d(torch.cat([colourful, pixels], 1), 2**level)
            others = F.conv2d(cells, self.filters[f"p{level}"].to(cells), padding=1).tanh()
            pyramid[level] = torch.cat([cells[:, :1], others], 1)
        return pyramid


class ToyHead(Head):
    def __call__(self, pyramid, size, out_size=None):
        features = self.features(pyramid)
        fine, coarse = (F.interpolate(features[at][:, :1], scale_factor=2.0**at, mode="bilinear") for at in (3, 4))
        share = (0.8 * fine + 0.2 * coarse)[0, 0, : size[0], : size[1]].cpu().numpy()
        blobs = regions(ndimage.label(share > 0.4)[0]).values()
        found = (Instance.around(1, "blob", mask.area / (mask.area + 60), mask) for mask in blobs)
        return Instances.of(size, found).scaled(out_size or size)


class Toy(Detector):
    family, shape, classes = "toy", SHAPE, ("background", "blob")

    def __init__(self, filters):
        self.filters = filters

    @classmethod
    def seeded(cls):
        random = torch.Generator().manual_seed(0)
        widths = zip(SHAPE.names, SHAPE.channels)
        return cls({name: 0.05 * torch.randn(width - 1, 4, 3, 3, generator=random) for name, width in widths})

    @classmethod
    def load(cls, source):
        return cls(WeightFile.read(Path(source)).tensors) if str(source).endswith(".toy") else None

    @classmethod
    def from_file(cls, file, origin):
        return cls(file.tensors)

    def to_file(self):
        return WeightFile(self.filters)

    def backbone(self, dtype, basis=None):
        return ToyBackbone(self.filters, basis)

    def head(self, dtype, basis=None, codes=None, limits=None):
        return ToyHead(SHAPE, basis, codes)
