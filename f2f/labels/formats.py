"""Opening labels in any format, and giving their classes the detector's names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from f2f.core.errors import F2FError
from f2f.core.files import PathLike, local_path
from f2f.core.instances import Size, class_key
from f2f.labels.base import LabelFile, Labels, LabelSet
from f2f.labels.cityscapes import find_gt_fine, has_gt_fine
from f2f.labels.coco import CocoLabels
from f2f.labels.sequences import SequenceLabels


def open_labels(path: PathLike) -> LabelSet:
    found = local_path(path)
    if not found.exists():
        raise F2FError(f"{found} does not exist. Pass a file or a folder of labels.")
    if found.is_dir():
        return find_gt_fine(found) if has_gt_fine(found) else SequenceLabels(found)
    return SequenceLabels(found) if found.suffix.lower() in (".txt", ".csv") else CocoLabels(found)


def require_masks(labels: LabelSet | None) -> None:
    if labels and not labels.has_masks:
        raise F2FError(f"{labels.path} has only boxes, and this learns from masks. Pass labels that have them.")


def class_mapping(given: str | Mapping[str, str], labels: LabelSet, known: Sequence[str]) -> dict[str, str]:
    """From `LABEL=DETECTOR,...`. A label's class may be given by its number."""
    pairs = (
        [pair.partition("=")[::2] for pair in re.split(r"\s*,\s*", given) if pair]
        if isinstance(given, str)
        else given.items()
    )
    mapping, names = {}, set(map(class_key, known))
    for own, theirs in ((class_key(str(own)), class_key(theirs)) for own, theirs in pairs):
        name = own if own in labels.classes or not own.isdecimal() else labels.numbers.get(int(own), own)
        if name not in labels.classes:
            raise F2FError(
                f"--class-map names {own!r}, but the classes of {labels.path} are {', '.join(labels.classes)}."
            )
        if theirs not in names:
            raise F2FError(
                f"--class-map needs {own}=NAME, with one of the detector's classes: {', '.join(sorted(names))}."
            )
        mapping[name] = theirs
    return mapping


@dataclass(frozen=True)
class Renamed:
    """An image's labels, with some classes under other names."""

    file: LabelFile
    mapping: Mapping[str, str]

    @property
    def path(self) -> Path:
        return self.file.path

    def identity(self) -> str:
        return f"{self.file.identity()} {sorted(self.mapping.items())}"

    def read(self, size: Size) -> Labels:
        labels = self.file.read(size)
        objects, crowds = (
            [(self.mapping.get(name, name), mask) for name, mask in pairs] for pairs in (labels.objects, labels.crowds)
        )
        return replace(labels, objects=objects, crowds=crowds)
