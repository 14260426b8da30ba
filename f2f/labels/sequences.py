"""Labels that are kept apart for each sequence, in one file or below one folder."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from f2f.core.errors import F2FError
from f2f.labels.base import LabelFile
from f2f.labels.clips import ClipName, Folders, SequenceIndex, normal_path
from f2f.labels.indexed import IndexedLabels, holds_ids
from f2f.labels.mot import TextLabels

_NOT_TRUTH = {"det.txt", "labels.txt"}
_Opener = Callable[[], TextLabels | IndexedLabels]


class SequenceLabels:
    """`CLIP.txt`, `CLIP/gt/gt.txt` or `CLIP/*.png`. Its classes are those of the sequences asked for so far."""

    def __init__(self, path: Path) -> None:
        self.path, self._opened = path, list[TextLabels | IndexedLabels]()
        texts: dict[Folders, _Opener] = {}
        self._pictures: dict[Folders, list[Path]] = {}
        for parent, folders, names in os.walk(path, followlinks=True):
            if Path(parent).resolve() in map(Path.resolve, Path(parent).parents):  # a link back up
                folders.clear()
            files = [
                Path(parent, name) for name in sorted(names) if not name.startswith(".") and name not in _NOT_TRUTH
            ]
            texts |= {self._key(file): partial(TextLabels, file) for file in files if file.suffix.lower() == ".txt"}
            if (pictures := [file for file in files if file.suffix.lower() == ".png"]) and holds_ids(pictures[0]):
                self._pictures[normal_path(parent).parts] = pictures
        if path.is_file():
            texts[self._key(path)] = partial(TextLabels, path)
        if not texts and not self._pictures:
            raise F2FError(
                f"{path} holds no labels: no CLIP.txt, gt/gt.txt, folder of indexed PNGs or gtFine. "
                "For COCO or YouTube-VIS, pass the JSON file itself."
            )
        self._texts, self._folders = SequenceIndex(texts), SequenceIndex({key: key for key in self._pictures})

    @property
    def classes(self) -> Sequence[str]:
        return tuple(dict.fromkeys(name for labels in self._opened for name in labels.classes))

    @property
    def numbers(self) -> Mapping[int, str]:
        return {number: name for labels in self._opened for number, name in labels.numbers.items()}

    @property
    def has_masks(self) -> bool:
        return all(labels.has_masks for labels in self._opened[:1])  # `frames` refuses any that differ

    @property
    def remarks(self) -> Sequence[str]:
        return ()

    def frames(self, clip: ClipName, alone: bool) -> dict[int, LabelFile]:
        others = (key for key in self._folders.of(clip) if key != clip.folders)  # a clip's grey frames are no labels
        openers = self._texts.of(clip) or [partial(IndexedLabels, self._pictures[key]) for key in others]
        if not openers and alone and not self._is_of_another(clip):
            direct = self._pictures.get(key := normal_path(str(self.path)).parts) if self.path.is_dir() else None
            openers = [partial(TextLabels, self.path)] if self.path.is_file() else []
            openers += [partial(IndexedLabels, direct)] if direct and key != clip.folders else []
        if len(openers) > 1:
            raise F2FError(f"{self.path} has {len(openers)} sets of labels named as {clip.name}. Pass the right one.")
        if not openers:
            return {}
        labels = openers[0]()
        if self._opened and labels.has_masks != self.has_masks:
            raise F2FError(
                f"{labels.path} and {self._opened[0].path} are not both boxes or both masks. Score them apart."
            )
        self._opened.append(labels)
        return labels.frames(clip)

    def _is_of_another(self, clip: ClipName) -> bool:
        """Labels under any name serve a lone clip, unless that is plainly another sequence's name."""
        named = self.path.parent.parent if self.path.match("gt/gt.txt") else self.path
        name, own = named.name.removesuffix(self.path.suffix), clip.telling[-1] if clip.telling else ""
        alike = name != own and re.sub("[0-9]+", "0", name) == re.sub("[0-9]+", "0", own)
        places = {named.parent, clip.source.path.parent} if clip.source else {named.parent}
        neighbours = (path for place in places for path in place.iterdir() if path.stem == name and path != self.path)
        return alike or any(path != named or (path / "seqinfo.ini").exists() for path in neighbours)

    @staticmethod
    def _key(file: Path) -> Folders:
        return normal_path(str(file.with_suffix(""))).parts
