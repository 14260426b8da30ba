"""What a COCO or YouTube-VIS JSON file holds, checked, and in COCO's terms."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from f2f.core.errors import F2FError
from f2f.labels.base import read_bounded
from f2f.pipeline.sources.sizes import MAX_PIXELS

REMEDY = "Export it again as COCO instance segmentation."
Id = Annotated[int | str, Field(union_mode="left_to_right")]
Bbox = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


Segmentation = list[list[FiniteFloat]] | list[FiniteFloat] | Runs | None
"""Polygons, one polygon without its outer list, run lengths, or nothing."""


class Image(BaseModel):
    id: Id
    file_name: str
    height: PositiveInt
    width: PositiveInt


class Annotation(BaseModel):
    image_id: Id
    category_id: int
    segmentation: Segmentation = None
    bbox: Bbox | tuple[()] | None = None
    iscrowd: bool = False
    track: Id | None = Field(
        default=None, validation_alias=AliasChoices("track", "track_id", AliasPath("attributes", "track_id"))
    )


class Category(BaseModel):
    id: int
    name: str


class CocoFile(BaseModel):
    images: list[Image] = Field(min_length=1)
    annotations: list[Annotation]
    categories: list[Category] = Field(min_length=1)


class _Video(BaseModel):
    id: Id
    file_names: list[str]
    height: PositiveInt
    width: PositiveInt


class _Track(BaseModel):
    video_id: Id
    category_id: int
    segmentations: list[Segmentation]
    iscrowd: bool = False


class _YouTubeVisFile(BaseModel):
    videos: list[_Video] = Field(min_length=1)
    annotations: list[_Track]
    categories: list[Category] = Field(min_length=1)

    def as_coco(self) -> CocoFile:
        images = [
            Image(id=f"{at} of video {video.id}", file_name=name, height=video.height, width=video.width)
            for video in self.videos
            for at, name in enumerate(video.file_names)
        ]
        annotations = [
            Annotation(
                image_id=f"{at} of video {track.video_id}",
                category_id=track.category_id,
                segmentation=drawn,
                iscrowd=track.iscrowd,
                track=number,
            )
            for number, track in enumerate(self.annotations)
            for at, drawn in enumerate(track.segmentations)
            if drawn
        ]
        return CocoFile(images=images, annotations=annotations, categories=self.categories)


def parse(path: Path) -> CocoFile:
    kind = "COCO"
    try:
        raw: Any = json.loads(read_bounded(path))
        if isinstance(raw, dict) and "videos" in raw and "images" not in raw:
            kind = "YouTube-VIS"
            content = _YouTubeVisFile.model_validate(raw).as_coco()
        else:
            content = CocoFile.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:3])) or "the whole file"
        raise F2FError(f"{path} is not a {kind} file. At {where}: {first['msg']}. {REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise F2FError(f"{path} is not JSON in UTF-8 or UTF-16: {error}. {REMEDY}") from error
    if large := next((image for image in content.images if image.height * image.width > MAX_PIXELS), None):
        raise F2FError(f"In {path}, {large.file_name} is past the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    return content
