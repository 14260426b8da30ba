"""Training batches. A batch depends only on the seed and its number, so a resumed run sees the same ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.windows import INPUT_FRAMES, FrameRange, Windows
from f2f.storage import layout
from f2f.storage.store import Crop, FeatureStore
from f2f.trainer.level_model import Batch
from f2f.trainer.settings import LevelSettings

_STILL_OBJECT, _BACKGROUND = 0.3, 0.01
"""How likely a crop is to be centred there, against 1 where an object comes or goes."""
_PAN_PIXELS = 8
"""The spread of the speeds that crops drift at, in a step."""


class Sampler:
    """Random crops of windows of four frames and up to `steps` more, as many as the longest range allows."""

    def __init__(
        self,
        store: FeatureStore,
        ranges: Sequence[FrameRange],
        level: int,
        settings: LevelSettings,
        *,
        codes: int | None,
        steps: int,
        device: str,
    ) -> None:
        self._store, self._level, self._settings = store, level, settings
        self._codes, self._device = codes, device
        self._length = min(INPUT_FRAMES + steps, max(span.length for span in ranges))
        self._shape = store.manifest.pyramid
        by_size = defaultdict(list)
        for span in ranges:
            cells, most = self._shape.grid(store.record(span.clip).size, level), settings.crop_pixels
            by_size[tuple(min(side, max(most >> level, 1)) if most else side for side in cells)].append(span)
        # By the size of their crops. A group is drawn in proportion to the cells that it offers.
        self._groups = [(np.array(size), Windows(own, self._length)) for size, own in by_size.items()]
        self._shares = np.cumsum([len(windows) * size.prod() for size, windows in self._groups])

    def batch(self, number: int) -> Batch:
        """Its windows all give crops of one size, so that a small clip never shrinks those of the others."""
        random = np.random.default_rng([self._settings.seed, self._level, number])
        drawn = random.integers(self._shares[-1]) if len(self._groups) > 1 else 0
        size, windows = self._groups[self._shares.searchsorted(drawn, "right")]
        chosen = random.integers(len(windows), size=self._settings.batch).tolist()
        frames, objectness = zip(*(self._sample(windows[index], size, random) for index in chosen))
        further = random if self._settings.augment else None
        return Batch(torch.stack(frames, 1), torch.stack(objectness, 1).to(self._device), further)

    def _sample(self, window: FrameRange, size: np.ndarray, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        store, level, (clip, start, stop) = self._store, self._level, window
        objectness = store.stored(clip, layout.OBJECTNESS, start, stop) / np.float32(255)
        last = objectness[INPUT_FRAMES - 1]
        appeal = (np.abs(objectness[-1] - objectness[0]) + _STILL_OBJECT * last + _BACKGROUND).cumsum(dtype=float)
        scale = 2.0 ** (layout.OBJECTNESS_LEVEL - level)
        centre = np.array(np.unravel_index(appeal.searchsorted(random.random() * appeal[-1]), last.shape)) * scale
        cells = self._shape.grid(store.record(clip).size, level)
        corner = (centre - size * random.uniform(0.3, 0.7, 2)).round().clip(0, cells - size).astype(int)
        corners = corner + self._pan(np.minimum(corner, cells - size - corner), random)
        crop = Crop(*map(int, corners.min(0)), *map(int, np.ptp(corners, axis=0) + size))
        frames = store.window(window, level, self._codes, crop, self._device)
        on_grid = F.interpolate(
            torch.from_numpy(objectness)[:, None], cells, mode="nearest-exact" if scale > 1 else "area"
        )
        weights = on_grid.narrow(2, crop.top, crop.height).narrow(3, crop.left, crop.width)
        cuts = [np.s_[:, y : y + size[0], x : x + size[1]] for y, x in corners - corners.min(0)]
        frames, weights = (torch.stack([at[cut] for at, cut in zip(part, cuts)]) for part in (frames, weights))
        return (
            (frames.flip(3), weights.flip(3)) if self._settings.augment and random.random() < 0.5 else (frames, weights)
        )

    def _pan(self, room: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each frame, the offset of a crop that drifts steadily, as a turning camera would make it."""
        times = np.arange(self._length) - (INPUT_FRAMES - 1)
        spread = _PAN_PIXELS / 2**self._level * (self._settings.augment and random.random() < 0.5)
        fastest = room // np.abs(times).max()
        return times[:, None] * (spread * random.normal(size=2)).round().clip(-fastest, fastest).astype(int)
