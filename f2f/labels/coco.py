"""Labels in a COCO JSON file: polygons or run lengths, on images or on a video's frames."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError

from f2f.labels import rle
from f2f.labels.base import LabelFile, Labels
from f2f.pipeline.detector.instances import Mask, class_key
from f2f.pipeline.sources.sizes import MAX_PIXELS
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.stills import Stills, numbers
from f2f.storage.errors import F2FError
from f2f.storage.files import explained
from f2f.storage.records import Clip, sha256

MAX_BYTES = 2 * 2**30
_PLAIN_FOLDERS = ("", "data", "default", "frames", "images", "img", "jpegimages")
_NUMBER = re.compile(r"[-_. ]+(frame[-_ ]?)?[0-9]+")
_REMEDY = "Export it again as COCO instance segmentation."


class _Image(BaseModel):
    id: int | str = Field(union_mode="left_to_right")
    file_name: str
    height: PositiveInt
    width: PositiveInt

    @property
    def name(self) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", self.file_name).replace("\\", "/"))


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


class _Annotation(BaseModel):
    image_id: int | str = Field(union_mode="left_to_right")
    category_id: int
    segmentation: list[list[FiniteFloat]] | _Runs
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image] = Field(min_length=1)
    annotations: list[_Annotation]
    categories: list[_Category] = Field(min_length=1)


@dataclass(frozen=True)
class CocoImage:
    path: Path
    image: _Image
    annotations: list[tuple[str, _Annotation]]

    def identity(self) -> str:
        return sha256(repr(self.annotations))

    def read(self) -> Labels:
        masks = [(item.iscrowd, name, self._mask(item.segmentation)) for name, item in self.annotations]
        objects, crowds = ([row[1:] for row in masks if row[0] == crowd and row[2].area] for crowd in (False, True))
        return Labels((self.image.height, self.image.width), objects, crowds)

    def _mask(self, drawn: list[list[float]] | _Runs) -> Mask:
        from pycocotools.mask import frPyObjects, merge

        size = self.image.height, self.image.width
        try:
            if isinstance(drawn, _Runs):
                counts = rle.lengths(drawn.counts) if isinstance(drawn.counts, str) else drawn.counts
                if drawn.size != size or sum(counts) != size[0] * size[1] or min(counts) < 0:
                    raise ValueError("its runs are not of the image's size")
                return rle.decode(frPyObjects({"size": size, "counts": counts}, *size))
            if any(len(points) % 2 or max(map(abs, points), default=0) > 10 * max(size) for points in drawn):
                raise ValueError("a polygon has an odd number of values, or lies far outside the image")
            polygons = [points for points in drawn if len(points) >= 6]  # fewer than three corners enclose nothing
            return rle.decode(merge(frPyObjects(polygons, *size))) if polygons else Mask(0, 0, np.zeros((0, 0), bool))
        except (ValueError, OverflowError) as error:
            raise F2FError(
                f"In {self.path}, a mask of {self.image.file_name} is not valid: {error}. {_REMEDY}"
            ) from error


class CocoLabels:
    def __init__(self, path: Path) -> None:
        content = _parse(path)
        names = {category.id: class_key(category.name) for category in content.categories}
        by_image: dict[int | str, list[tuple[str, _Annotation]]] = {image.id: [] for image in content.images}
        for kind, ids in (("image", content.images), ("category", content.categories)):
            if twice := [id_ for id_, times in Counter(item.id for item in ids).items() if times > 1]:
                raise F2FError(f"{path} has two of {kind} {twice[0]}. Renumber them, as merged files need.")
        for item in content.annotations:
            if item.image_id not in by_image or item.category_id not in names:
                raise F2FError(f"{path} lists no image {item.image_id} or no category {item.category_id}. {_REMEDY}")
            if not item.segmentation:
                raise F2FError(f"In {path}, an object of image {item.image_id} has a box but no mask. {_REMEDY}")
            by_image[item.image_id].append((names[item.category_id], item))
        self.path, self.classes = path, tuple(dict.fromkeys(names[id_] for id_ in sorted(names)))
        self._images = [CocoImage(path, image, by_image[image.id]) for image in content.images]
        self._by_name = defaultdict(list)
        for labels in self._images:
            self._by_name[labels.image.name.name].append(labels)

    def images(self, folder: Path) -> list[tuple[Path, LabelFile]]:
        pairs: list[tuple[Path, LabelFile]] = [(folder / labels.image.name, labels) for labels in self._images]
        if missing := next((image for image, _ in pairs if not image.is_file()), None):
            raise F2FError(f"{self.path} names {missing}, which does not exist. Pass the images' folder as --images.")
        return pairs

    def frames(self, source: Source, alone: bool) -> dict[int, LabelFile]:
        """Stills go by file name. A video's frames are named `CLIP/000030`: the last number, counted from zero."""
        named = self._numbered
        if isinstance(source, Stills):
            names = [unicodedata.normalize("NFC", name) for name in source.names]
            named = [(index, labels) for index, name in enumerate(names) for labels in self._by_name.get(name, ())]
        if own := self._own(named, source.name, alone or source.annotated is not None):
            return own
        raise F2FError(f"No image of {self.path} is named as one of its frames, such as {source.name}/000030.jpg.")

    def stored(self, clip: Clip, alone: bool) -> dict[int, LabelFile]:
        own = self._own(self._numbered, clip.name, alone)
        if clip.step_seconds or not own:
            return own
        # A folder of frames may be numbered from anywhere, and the store has only their order.
        if not clip.frames[-1] < len(own) <= 2 * clip.frames[-1] - clip.frames[-2]:
            raise F2FError(
                f"The store does not know the file names of {clip.name}'s frames, so {self.path} must list every "
                "one of them, in order to be matched by order. Label them all, or leave --truth out."
            )
        return dict(enumerate(own[number] for number in sorted(own)))

    @cached_property
    def _numbered(self) -> list[tuple[int, CocoImage]]:
        found = ((numbers(labels.image.name.stem + "."), labels) for labels in self._images)
        return [(digits[-1], labels) for digits, labels in found if digits]

    def _own(self, named: list[tuple[int, CocoImage]], clip: str, alone: bool) -> dict[int, LabelFile]:
        """Those that bear the clip's name. A lone clip also takes images that name no clip."""
        own = [(index, labels) for index, labels in named if _is_of(labels.image.name, PurePosixPath(clip))]
        if not own and alone:
            own = [
                (index, labels) for index, labels in named if labels.image.name.parent.name.lower() in _PLAIN_FOLDERS
            ]
        if len(dict(own)) < len(own):
            raise F2FError(f"Two images of {self.path} are named as the same frame of {clip}. Rename or remove one.")
        return dict(own)


def _is_of(image: PurePosixPath, clip: PurePosixPath) -> bool:
    """Whether an image lies in a folder whose path ends as the clip's name does, or has that name before its number."""
    folders = (image.parent.parts, image.parent.with_suffix("").parts) if image.parent.name else ()
    if any(all(a == b for a, b in zip(reversed(parts), reversed(clip.parts))) for parts in folders):
        return True
    return image.stem.startswith(clip.name) and bool(_NUMBER.fullmatch(image.stem.removeprefix(clip.name)))


def _parse(path: Path) -> _File:
    with explained("read", path):
        if path.stat().st_size > MAX_BYTES:
            raise F2FError(f"{path} is past the limit of {MAX_BYTES >> 30} GB. Split it.")
        data = path.read_bytes()
    try:
        content = _File.model_validate(json.loads(data))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:3])) or "the whole file"
        raise F2FError(f"{path} is not a COCO file with masks. At {where}: {first['msg']}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise F2FError(f"{path} is not JSON in UTF-8 or UTF-16: {error}. {_REMEDY}") from error
    if large := next((image for image in content.images if image.height * image.width > MAX_PIXELS), None):
        raise F2FError(f"In {path}, {large.file_name} is past the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    return content
