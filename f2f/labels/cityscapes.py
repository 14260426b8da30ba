"""Cityscapes' `gtFine` labels. A pixel holds its label id, or 1000 times that plus the object's number."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from f2f.pipeline.detector.instances import Mask
from f2f.storage.errors import F2FError

CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
_VOID = (0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30)
"""The label ids that the benchmark ignores."""
_IMAGE, _LABELS = "_leftImg8bit.png", "_gtFine_instanceIds.png"


@dataclass(frozen=True)
class Labels:
    """An image's objects and crowds, each with its class's name, and the pixels that nobody labelled."""

    size: tuple[int, int]
    objects: list[tuple[str, Mask]]
    crowds: list[tuple[str, Mask]]
    void: Mask


def find_gt_fine(path: Path) -> Path:
    """The `gtFine` folder, given itself or the root above it."""
    folder = path / "gtFine" if (path / "gtFine").is_dir() else path
    if not any(folder.glob(f"*/*/*{_LABELS}")):
        raise F2FError(
            f"{path} has no gtFine/SPLIT/CITY/*{_LABELS}. Pass a Cityscapes root with gtFine unpacked in it."
        )
    return folder


def labels_of(image: Path, gt_fine: Path) -> Path:
    return gt_fine / image.parent.parent.name / image.parent.name / image.name.replace(_IMAGE, _LABELS)


def labelled_images(root: Path, split: str) -> list[tuple[Path, Path]]:
    """(image, labels) for each annotated image of a split."""
    gt_fine = find_gt_fine(root)
    images = sorted((gt_fine.parent / "leftImg8bit" / split).glob(f"*/[!.]*{_IMAGE}"))
    if not images:
        raise F2FError(f"{root} has no leftImg8bit/{split}/CITY/*{_IMAGE}. Unpack leftImg8bit_trainvaltest.zip there.")
    return [(image, labels_of(image, gt_fine)) for image in images]


def read_labels(path: Path) -> Labels:
    try:
        with Image.open(path) as image:
            ids = np.asarray(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise F2FError(f"The labels {path} cannot be read ({error}). Unpack gtFine again.") from error
    if ids.ndim != 2:
        raise F2FError(f"{path} is a colour picture, not a map of instance ids. Unpack gtFine again.")
    present = np.flatnonzero(np.bincount(ids.ravel())).tolist()
    return Labels(
        size=ids.shape,
        objects=[(CLASSES[id_ // 1000], Mask.from_full(ids == id_)) for id_ in present if id_ // 1000 in CLASSES],
        crowds=[(CLASSES[id_], Mask.from_full(ids == id_)) for id_ in present if id_ in CLASSES],
        void=Mask.from_full(np.isin(ids, _VOID)),
    )
