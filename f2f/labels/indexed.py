"""A PNG for each frame whose pixels hold objects' ids, as DAVIS, YouTube-VOS and MOTS keep them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from f2f.core.instances import Size, regions
from f2f.labels.base import ANY_CLASS, LabelFile, Labels, file_identity, read_ids
from f2f.labels.clips import ClipName, ImageIndex
from f2f.labels.mot import MOTS_CLASSES, MOTS_IGNORED

_VOID = 255
_DEEP = ("I", "I;16")


def holds_ids(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.mode in ("P", "L", "1", *_DEEP)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return True  # and reading it says what is wrong


@dataclass(frozen=True)
class _IdImage:
    path: Path

    def identity(self) -> str:
        return file_identity(self.path)

    def read(self, size: Size) -> Labels:
        ids, mode = read_ids(self.path)
        if mode in _DEEP:
            names = {
                id_: MOTS_CLASSES.get(id_ // 1000) for id_ in np.unique(ids).tolist() if id_ // 1000 != MOTS_IGNORED
            }
        else:  # in plain grey, white is the one object
            names = {id_: ANY_CLASS for id_ in range(256) if id_ != _VOID or mode != "P"}
        return Labels.of_masks(ids.shape, [(names.get(id_), id_, mask) for id_, mask in regions(ids).items()])


class IndexedLabels:
    """One sequence's. Eight bits give objects without classes; sixteen give 1000 times the class plus a number."""

    has_masks = True

    def __init__(self, files: Sequence[Path]) -> None:
        self.path, self.remarks = files[0].parent, list[str]()
        self._images = ImageIndex[LabelFile]([(file.name, _IdImage(file)) for file in files], self.path)
        self.numbers = MOTS_CLASSES if read_ids(files[0])[1] in _DEEP else {}
        self.classes = tuple(self.numbers.values()) or (ANY_CLASS,)

    def frames(self, clip: ClipName) -> dict[int, LabelFile]:
        return self._images.frames(clip, alone=True)
