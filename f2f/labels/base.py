"""What every format of labels offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from f2f.pipeline.detector.instances import Instances, Mask, class_key
from f2f.pipeline.detector.scoring import SURE_SCORE
from f2f.pipeline.sources.source import Source
from f2f.storage.errors import F2FError
from f2f.storage.records import Clip


@dataclass(frozen=True)
class Labels:
    """An image's objects and crowds, each with its class's name, and the pixels that nobody labelled."""

    size: tuple[int, int]
    objects: list[tuple[str, Mask]]
    crowds: list[tuple[str, Mask]] = field(default_factory=list)
    void: Mask = field(default_factory=lambda: Mask(0, 0, np.zeros((0, 0), bool)))

    def scaled(self, size: tuple[int, int]) -> Labels:
        objects, crowds = (
            [(name, mask.scaled(self.size, size)) for name, mask in pairs] for pairs in (self.objects, self.crowds)
        )
        return Labels(size, [pair for pair in objects if pair[1].area], crowds, self.void.scaled(self.size, size))

    @classmethod
    def from_detections(cls, found: Instances) -> Labels:
        """Model-labelled: the objects that the detector is sure of."""
        return cls(found.size, [(class_key(item.name), item.mask) for item in found if item.score >= SURE_SCORE])


class LabelFile(Protocol):
    """One image's labels, not yet read."""

    @property
    def path(self) -> Path: ...

    def identity(self) -> str:
        """Changes when the labels do."""

    def read(self) -> Labels: ...


class LabelSet(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def classes(self) -> Sequence[str]: ...

    def frames(self, source: Source, alone: bool) -> dict[int, LabelFile]:
        """A clip's labelled frames, by index. `alone` says that there is no other clip that they could be of."""

    def stored(self, clip: Clip, alone: bool) -> dict[int, LabelFile]:
        """The same for a stored clip, of which only the name is known. It may have none."""


def read_sized(labels: LabelFile, size: tuple[int, ...], of: object) -> Labels:
    read = labels.read()
    if read.size != size:
        raise F2FError(
            f"{of} is {size[1]}x{size[0]}, and its labels in {labels.path} are {read.size[1]}x{read.size[0]}. "
            "Resize or turn both together."
        )
    return read
