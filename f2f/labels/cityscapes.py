"""Cityscapes' `gtFine` labels. A pixel holds its label id, or 1000 times that plus the object's number."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from f2f.core.errors import F2FError
from f2f.core.instances import Mask, Size, regions
from f2f.labels.base import LabelFile, Labels, file_identity, read_ids
from f2f.labels.clips import ClipName
from f2f.pipeline.sources.cityscapes import ANNOTATED, find_root

CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
_IDS = 2**16
_IS_VOID = np.isin(np.arange(_IDS), (0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30))
"""The label ids that the benchmark ignores."""
_IMAGE, _LABELS = "_leftImg8bit.png", "_gtFine_instanceIds.png"


def _folder(path: Path) -> Path:
    root = find_root(path)
    return root / "gtFine" if root and (root / "gtFine").is_dir() else path


def has_gt_fine(path: Path) -> bool:
    return any(_folder(path).glob(f"*/*/*{_LABELS}"))


def find_gt_fine(path: Path) -> GtFine:
    """The `gtFine` folder, given itself or any level of the Cityscapes root that it is in."""
    if not has_gt_fine(path):
        raise F2FError(
            f"{path} has no gtFine/SPLIT/CITY/*{_LABELS}. Pass a Cityscapes root with gtFine, or a COCO file."
        )
    return GtFine(_folder(path))


@dataclass(frozen=True)
class GtFine:
    """A `gtFine` folder."""

    path: Path
    classes, numbers, has_masks, remarks = tuple(CLASSES.values()), CLASSES, True, ()

    def frames(self, clip: ClipName, alone: bool) -> dict[int, LabelFile]:
        if not clip.source:
            paths = (split / f"{clip.name}{_LABELS}" for split in self.path.iterdir())
            found = next(filter(Path.is_file, paths), None)
            return {ANNOTATED: IdMap(found)} if found else {}
        if clip.annotated is None:
            raise F2FError(f"It is not a Cityscapes sequence, so {self.path} has no labels for it. Leave --truth out.")
        return {clip.annotated: self._labels_of(clip.source.path)}

    def images(self, split: str) -> list[tuple[Path, LabelFile]]:
        root = self.path.parent
        images = sorted((root / "leftImg8bit" / split).glob(f"*/[!.]*{_IMAGE}"))
        if not images:
            raise F2FError(
                f"{root} has no leftImg8bit/{split}/CITY/*{_IMAGE}. Unpack leftImg8bit_trainvaltest.zip there."
            )
        return [(image, self._labels_of(image)) for image in images]

    def _labels_of(self, image: Path) -> LabelFile:
        return IdMap(self.path / image.parent.parent.name / image.parent.name / image.name.replace(_IMAGE, _LABELS))


@dataclass(frozen=True)
class IdMap:
    path: Path

    def identity(self) -> str:
        return file_identity(self.path)

    def read(self, size: Size | None = None) -> Labels:
        ids, _ = read_ids(self.path)
        masks = regions(ids, min(CLASSES))
        return Labels(
            size=ids.shape,
            objects=[(CLASSES[id_ // 1000], mask) for id_, mask in masks.items() if id_ // 1000 in CLASSES],
            crowds=[(CLASSES[id_], mask) for id_, mask in masks.items() if id_ in CLASSES],
            void=Mask.from_full(_IS_VOID.take(ids)),
        )
