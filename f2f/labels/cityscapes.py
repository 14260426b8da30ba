"""Cityscapes' `gtFine` labels. A pixel holds its label id, or 1000 times that plus the object's number."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from f2f.labels.base import LabelFile, Labels
from f2f.pipeline.detector.instances import Mask, regions
from f2f.pipeline.sources.cityscapes import ANNOTATED, find_root
from f2f.pipeline.sources.source import Source
from f2f.storage.errors import F2FError
from f2f.storage.records import Clip, sha256

CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
_IDS = 2**16
_IS_VOID = np.isin(np.arange(_IDS), (0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30))
"""The label ids that the benchmark ignores."""
_IMAGE, _LABELS = "_leftImg8bit.png", "_gtFine_instanceIds.png"


def find_gt_fine(path: Path) -> GtFine:
    """The `gtFine` folder, given itself or any level of the Cityscapes root that it is in."""
    root = find_root(path)
    folder = root / "gtFine" if root and (root / "gtFine").is_dir() else path
    if not any(folder.glob(f"*/*/*{_LABELS}")):
        raise F2FError(
            f"{path} has no gtFine/SPLIT/CITY/*{_LABELS}. Pass a Cityscapes root with gtFine, or a COCO file."
        )
    return GtFine(folder)


@dataclass(frozen=True)
class GtFine:
    """A `gtFine` folder."""

    path: Path
    classes = tuple(CLASSES.values())

    def frames(self, source: Source, alone: bool) -> dict[int, LabelFile]:
        if source.annotated is None:
            raise F2FError(f"It is not a Cityscapes sequence, so {self.path} has no labels for it. Leave --truth out.")
        return {source.annotated: self._labels_of(source.path)}

    def stored(self, clip: Clip, alone: bool) -> dict[int, LabelFile]:
        paths = (split / f"{clip.name}{_LABELS}" for split in self.path.iterdir())
        found = next(filter(Path.is_file, paths), None)
        return {ANNOTATED: IdMap(found)} if found else {}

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
        return sha256(self.path.read_bytes()) if self.path.is_file() else ""

    def read(self) -> Labels:
        try:
            with Image.open(self.path) as image:
                ids = np.asarray(image)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise F2FError(f"The labels {self.path} cannot be read ({error}). Unpack gtFine again.") from error
        if ids.ndim != 2 or ids.min() < 0 or ids.max() >= _IDS:
            raise F2FError(f"{self.path} is a picture, not a map of instance ids. Unpack gtFine again.")
        masks = regions(ids, min(CLASSES))
        return Labels(
            size=ids.shape,
            objects=[(CLASSES[id_ // 1000], mask) for id_, mask in masks.items() if id_ // 1000 in CLASSES],
            crowds=[(CLASSES[id_], mask) for id_, mask in masks.items() if id_ in CLASSES],
            void=Mask.from_full(_IS_VOID.take(ids)),
        )
