"""Labels in a COCO or YouTube-VIS JSON file: polygons, run lengths or boxes, on images or on a video's frames."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from f2f.core.errors import F2FError
from f2f.core.instances import Mask, Size, class_key
from f2f.core.records import sha256
from f2f.labels import rle
from f2f.labels.base import EMPTY, Box, LabelFile, Labels, filled
from f2f.labels.clips import ClipName, ImageIndex, normal_path
from f2f.labels.coco_file import REMEDY, Annotation, Image, Runs, parse


@dataclass(frozen=True)
class CocoImage:
    path: Path
    image: Image
    annotations: list[tuple[str, Annotation]]
    masks: bool

    def identity(self) -> str:
        return sha256(repr(self.annotations))

    def read(self, size: Size | None = None) -> Labels:
        """Among masks, the region of an object that has only a box is ignored."""
        size, rows = (self.image.height, self.image.width), [(name, x) for name, x in self.annotations if not x.iscrowd]
        crowds = [(name, self._mask(item)) for name, item in self.annotations if item.iscrowd]
        if self.masks:
            labels = Labels.of_masks(
                size, [(name if x.segmentation else None, x.track, self._mask(x)) for name, x in rows]
            )
        else:
            labels = Labels.of_boxes(size, [(name, item.track, _box(item)) for name, item in rows])
        return replace(labels, crowds=[(name, mask) for name, mask in crowds if mask.area])

    def _mask(self, item: Annotation) -> Mask:
        from pycocotools.mask import frPyObjects, merge

        drawn, size = item.segmentation, (self.image.height, self.image.width)
        if not drawn:
            return filled(_box(item), size)
        try:
            if isinstance(drawn, Runs):
                if drawn.size != size:
                    raise ValueError("its runs are not of the image's size")
                return rle.checked(size, drawn.counts)
            outlines = [
                points for points in (drawn if isinstance(drawn[0], list) else [drawn]) if isinstance(points, list)
            ]
            if any(len(points) % 2 or max(map(abs, points), default=0) > 10 * max(size) for points in outlines):
                raise ValueError("a polygon has an odd number of values, or lies far outside the image")
            polygons = [points for points in outlines if len(points) >= 6]  # fewer than three corners enclose nothing
            return rle.decode(merge(frPyObjects(polygons, *size))) if polygons else EMPTY
        except (ValueError, OverflowError) as error:
            raise F2FError(
                f"In {self.path}, a mask of {self.image.file_name} is not valid: {error}. {REMEDY}"
            ) from error


class CocoLabels:
    def __init__(self, path: Path) -> None:
        content = parse(path)
        self.path, self.numbers = (
            path,
            {item.id: class_key(item.name) for item in sorted(content.categories, key=lambda item: item.id)},
        )
        self.classes, self.remarks = tuple(dict.fromkeys(self.numbers.values())), list[str]()
        by_image: dict[int | str, list[tuple[str, Annotation]]] = {image.id: [] for image in content.images}
        for kind, ids in (("image", content.images), ("category", content.categories)):
            if twice := [id_ for id_, times in Counter(item.id for item in ids).items() if times > 1]:
                raise F2FError(f"{path} has two of {kind} {twice[0]}. Renumber them, as merged files need.")
        for item in content.annotations:
            if item.image_id not in by_image or item.category_id not in self.numbers:
                raise F2FError(f"{path} lists no image {item.image_id} or no category {item.category_id}. {REMEDY}")
            if item.segmentation == [[]]:
                item.segmentation = None
            if not item.segmentation and not item.bbox:
                raise F2FError(f"In {path}, an object of image {item.image_id} has no mask and no box. {REMEDY}")
            by_image[item.image_id].append((self.numbers[item.category_id], item))
        masks = [item for item in content.annotations if item.segmentation]
        self.has_masks = bool(masks) or not content.annotations
        if masks and (boxes := len(content.annotations) - len(masks)):
            self.remarks.append(f"Objects that have a box but no mask, whose regions are ignored: {boxes}.")
        crowds = [item for item in masks if item.iscrowd]
        if masks and len(crowds) == len(masks):
            self.remarks.append(
                "Every mask is marked as a crowd, as some tools mark brush masks. They count as objects."
            )
            for item in crowds:
                item.iscrowd = False
        elif crowds:
            self.remarks.append(f"Masks that are marked as crowds, and so are no objects: {len(crowds)}.")
        self._images = [CocoImage(path, image, by_image[image.id], self.has_masks) for image in content.images]

    def images(self, folder: Path) -> list[tuple[Path, LabelFile]]:
        pairs: list[tuple[Path, LabelFile]] = [(folder / normal_path(own.image.file_name), own) for own in self._images]
        if missing := next((image for image, _ in pairs if not image.is_file()), None):
            raise F2FError(f"{self.path} names {missing}, which does not exist. Pass the images' folder as --images.")
        return pairs

    def frames(self, clip: ClipName, alone: bool) -> dict[int, LabelFile]:
        return self._index.frames(clip, alone)

    @cached_property
    def _index(self) -> ImageIndex[LabelFile]:
        return ImageIndex([(own.image.file_name, own) for own in self._images], self.path)


def _box(item: Annotation) -> Box:
    assert item.bbox
    left, top, width, height = item.bbox
    return left, top, left + width, top + height
