"""Stored frames with their labels by cell. The backbone is not run."""

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
import torch.nn.functional as F

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.instances import Mask, Size, class_key
from f2f.core.matching import SURE_SCORE
from f2f.core.records import sha256
from f2f.heads.base import CELL, Targets
from f2f.labels.base import LabelFile, Labels, LabelSet
from f2f.labels.clips import ClipName
from f2f.labels.coco import CocoLabels
from f2f.labels.formats import require_masks
from f2f.pipeline.detectors.base import Detector, Head, Pyramid
from f2f.pipeline.detectors.loading import stored_detector
from f2f.storage.records import Clip
from f2f.storage.store import Crop, FeatureStore

_MOST_FRAMES, _CACHED_LABELS = 5000, 1000
_CROP_PIXELS, _BATCH = 192, 4


class Examples:
    """The labelled frames or, without labels, up to 5,000 frames from all over the store, model-labelled."""

    def __init__(self, store: FeatureStore, truth: LabelSet | None) -> None:
        self._store, self.codes = store, store.manifest.calibration.model_codes
        self._shape = store.manifest.pyramid
        self._frames: list[tuple[str, int, LabelFile | None]] = []
        for clip in store.clips:
            labelled = _labelled(truth, store.record(clip), alone=len(store.clips) == 1) if truth else {}
            frames = enumerate(store.frames(clip))
            self._frames += [(clip, at, labelled.get(frame)) for at, frame in frames if not truth or frame in labelled]
        require_masks(truth)
        if not self._frames:
            cause = (
                f"{truth.path} labels none of its frames. Pass its clips' labels"
                if truth
                else "It has no clips. Extract some"
            )
            raise F2FError(f"There is nothing to learn from in {store.files.location}. {cause}.")
        self._frames = self._frames[:: 1 if truth else math.ceil(len(self._frames) / _MOST_FRAMES)]
        self.classes = ("__background__", *truth.classes) if truth else self._detector.classes
        self._numbers = {class_key(name): number for number, name in enumerate(self.classes)}
        self._labels = lru_cache(_CACHED_LABELS)(self._read_labels)

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def digest(self) -> str:
        frames = [
            (self._store.record(clip).source.content, at, file and file.identity()) for clip, at, file in self._frames
        ]
        return sha256(str((self._store.manifest.basis, self.classes, frames)))

    def size(self, index: int) -> Size:
        return self._store.record(self._frames[index][0]).size

    def whole(self, index: int) -> tuple[Pyramid, Targets]:
        return self._cropped(index, Crop(0, 0, *self._shape.grid(self.size(index), 0)))

    def batch(self, indices: list[int], random: np.random.Generator) -> tuple[Pyramid, Targets]:
        """Crops, most of them around an object, half of them mirrored."""
        sizes, crops = self._crop_sizes[indices], []
        size = sizes[random.choice(len(sizes), p=sizes.prod(1) / sizes.prod(1).sum())]
        chosen = random.choice(np.array(indices)[(sizes == size).all(1)], _BATCH)  # a small frame shrinks no other
        aligned = self._shape.strides[-1]
        for index in chosen:
            objects, whole = self._labels(index).objects, np.array(self._shape.grid(self.size(index), 0))
            centre = random.uniform(0, whole)
            if objects and random.random() < 0.75:
                _, mask = objects[random.integers(len(objects))]
                centre = random.uniform((mask.top, mask.left), (mask.bottom, mask.right))
            corner = (((centre - size * random.uniform(0.25, 0.75, 2)) / aligned).round() * aligned).clip(
                0, whole - size
            )
            pyramid, targets = self._cropped(index, Crop(*map(int, (*corner, *size))))
            if random.random() < 0.5:
                pyramid, targets = (
                    {at: x.flip(-1) for at, x in pyramid.items()},
                    Targets(*(x.flip(-1) for x in targets)),
                )
                targets.contacts[0] *= -1
            crops.append((pyramid, targets))
        return (
            {level: torch.cat([pyramid[level] for pyramid, _ in crops]) for level in self._shape.levels},
            Targets(*(torch.stack(parts).to(hardware.device()) for parts in zip(*(targets for _, targets in crops)))),
        )

    def _cropped(self, index: int, crop: Crop) -> tuple[Pyramid, Targets]:
        """`crop` is in pixels."""
        labels, size = self._labels(index), (crop.height, crop.width)
        ids = np.zeros(size, np.int64)
        kinds, contacts = [0], [(0.0, 0.0, 0.0)]

        def paint(mask: Mask, id_: int) -> None:
            inside = mask.moved(-crop.left, -crop.top).within(size)
            ids[inside.window][inside.patch] = id_

        for mask in (labels.void, *(mask for _, mask in labels.crowds)):
            paint(mask, -1)
        for name, mask in sorted(labels.objects, key=lambda pair: -pair[1].area):
            paint(mask, len(kinds))
            kinds.append(self._numbers[name])
            contacts.append(((mask.left + mask.right) / 2 - crop.left, mask.bottom - crop.top, math.sqrt(mask.area)))
        pixels = torch.from_numpy(ids)
        cells = pixels[CELL // 2 :: CELL, CELL // 2 :: CELL]
        by_cell = F.pixel_unshuffle(torch.tensor([*kinds, 0])[pixels][None], CELL)
        shares = torch.zeros(len(self.classes), *cells.shape).scatter_add_(
            0, by_cell, torch.full(by_cell.shape, CELL**-2)
        )
        offsets = torch.tensor([*contacts, contacts[0]])[cells].permute(2, 0, 1) / CELL
        offsets[0] -= torch.arange(cells.shape[1]) + 0.5
        offsets[1] -= torch.arange(cells.shape[0])[:, None] + 0.5
        return self._pyramid(index, crop), Targets(cells, shares, offsets)

    def _pyramid(self, index: int, crop: Crop | None) -> Pyramid:
        (clip, at, _), device = self._frames[index], hardware.device().type
        crops = {level: crop and Crop(*(side >> level for side in crop)) for level in self._shape.levels}
        return {
            level: self._store.codes(clip, level, at, at + 1, self.codes, crops[level], device)
            for level in self._shape.levels
        }

    def _read_labels(self, index: int) -> Labels:
        """At the size that the backbone saw. The detector's unsure masks are left unknown."""
        file, size = self._frames[index][2], self.size(index)
        if not file:
            found = self._head(self._pyramid(index, None), size)
            unsure = [(item.name, item.mask) for item in found if 0.3 < item.score < SURE_SCORE]
            return Labels(size, Labels.from_detections(found).objects, unsure)
        labels = file.read(size)
        if abs(labels.size[0] * size[1] / labels.size[1] - size[0]) > 1:
            raise F2FError(
                f"The labels in {file.path} are not the shape of {self._frames[index][0]}'s frames. Pass its own."
            )
        return labels.scaled(size)

    @cached_property
    def _crop_sizes(self) -> np.ndarray:
        return np.array([self._shape.grid(self.size(index), 0) for index in range(len(self))]).clip(
            max=self._shape.grid((_CROP_PIXELS, _CROP_PIXELS), 0)
        )

    @cached_property
    def _detector(self) -> Detector:
        return stored_detector(self._store.header)

    @cached_property
    def _head(self) -> Head:
        return self._detector.head(hardware.fast_dtype(), self._store.header.basis, self.codes)


def _labelled(truth: LabelSet, clip: Clip, alone: bool) -> dict[int, LabelFile]:
    own = truth.frames(ClipName.stored(clip), alone)
    if clip.searched_for_cuts or clip.step_seconds or not own or not isinstance(truth, CocoLabels):
        return own
    # A folder of frames may be numbered from anywhere, and store format 1 has only their order.
    if not clip.frames[-1] < len(own) <= 2 * clip.frames[-1] - clip.frames[-2]:
        raise F2FError(
            f"The store does not know the file names of {clip.name}'s frames, which {truth.path} goes by. "
            "Run `f2f extract` on its source again to add them."
        )
    return dict(enumerate(own[number] for number in sorted(own)))
