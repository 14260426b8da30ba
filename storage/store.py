"""Reading features from a store."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from f2f.core.errors import F2FError
from f2f.core.windows import FrameRange
from f2f.storage import layout
from f2f.storage.catalog import Catalog
from f2f.storage.codec import dequantise
from f2f.storage.dataset import WindowDataset


class Crop(NamedTuple):
    """A rectangle, in a level's cells."""

    top: int
    left: int
    height: int
    width: int


class FeatureStore(Catalog):
    """Feature pyramids by clip and frame. A read gives what was written or raises `DamagedError`, never zeros.

    It is safe to use from threads, from DataLoader workers, and while `extract` adds clips.
    """

    def read(self, clip: str, frame: int, level: int) -> Tensor:
        """The float32 features (channels, height, width) of one of `frames(clip)`, at a level such as 3 for P3."""
        position = self._position(clip, frame)
        return self.features(clip, level, position, position + 1)[0]

    def objectness(self, clip: str, frame: int) -> Tensor:
        """How likely each cell of 8x8 pixels is to lie in an object's box: float32 (height, width), from 0 to 1."""
        position = self._position(clip, frame)
        return torch.from_numpy(self.stored(clip, layout.OBJECTNESS, position, position + 1)[0]) / 255

    def windows(self, length: int = 5, levels: Sequence[int] | None = None, codes: int | None = None) -> WindowDataset:
        """A `torch.utils.data.Dataset` of every run of `length` stored frames within one shot.

        An item maps `"p2"` and so on to float32 (length, channels, height, width), or to the first `codes` codes
        if that is given, and holds `"clip"` and `"frames"` too.
        """
        return WindowDataset(self, length, levels or self.manifest.pyramid.levels, codes)

    def window(
        self, frames: FrameRange, level: int, codes: int | None, crop: Crop | None = None, device: str = "cpu"
    ) -> Tensor:
        """The first `codes` codes of some frames or, with None, their features."""
        clip, start, stop = frames
        if codes:
            return self.codes(clip, level, start, stop, codes, crop, device)
        return self.features(clip, level, start, stop, crop, device)

    def features(
        self, clip: str, level: int, start: int, stop: int, crop: Crop | None = None, device: str = "cpu"
    ) -> Tensor:
        """float32 (frames, channels, height, width) for positions `start` to `stop` of `frames(clip)`."""
        if self.manifest.calibration.setting:
            return self.header.basis.decode(self.codes(clip, level, start, stop, None, crop, device), level)
        top, left, height, width = self._crop(clip, level, crop)
        region = (range(self.manifest.pyramid.width(level)), range(top, top + height), range(left, left + width))
        return _moved(self.stored(clip, f"p{level}", start, stop, region), device).float()

    def codes(
        self,
        clip: str,
        level: int,
        start: int,
        stop: int,
        count: int | None = None,
        crop: Crop | None = None,
        device: str = "cpu",
    ) -> Tensor:
        """As `features`, but the first `count` codes in the store's basis, which is far less to read."""
        if not self.manifest.calibration.setting:
            return self.header.basis.encode(self.features(clip, level, start, stop, crop, device), level, count)
        top, left, height, width = self._crop(clip, level, crop)
        tile = layout.TILE
        rows, columns = (range(low // tile, -(-(low + size) // tile)) for low, size in ((top, height), (left, width)))
        region = (range(tile * tile), range(self.manifest.pyramid.width(level, count)), rows, columns)
        integers = _moved(self.stored(clip, f"p{level}", start, stop, region), device)
        blocks = self.record(clip).blocks
        settings = [blocks[position // layout.BLOCK_FRAMES].setting for position in range(start, stop)]
        planes = dequantise(integers, level, torch.tensor([setting.step for setting in settings if setting]))
        return planes.narrow(2, top % tile, height).narrow(3, left % tile, width)

    def _position(self, clip: str, frame: int) -> int:
        frames = self.record(clip).frames
        position = bisect_left(frames, frame)
        if frames[position : position + 1] != (frame,):
            raise F2FError(f"Frame {frame} of clip {clip!r} is not stored. `frames(clip)` lists those that are.")
        return position

    def _crop(self, clip: str, level: int, crop: Crop | None) -> Crop:
        shape = self.manifest.pyramid
        if level not in shape.levels:
            raise F2FError(f"There is no level {level!r}. The levels are {', '.join(map(str, shape.levels))}.")
        return crop or Crop(0, 0, *shape.grid(self.record(clip).size, level))


def _moved(stored: np.ndarray, device: str) -> Tensor:
    """The compact form is what crosses to a GPU, from pinned memory; it is decoded there."""
    values = torch.from_numpy(stored)
    return values if device == "cpu" else values.pin_memory().to(device, non_blocking=True)
