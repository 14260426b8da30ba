"""What a store says about itself and about each clip."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise, starmap
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_serializer, model_validator

from f2f.core.records import Record, added, sha256, to_json
from f2f.storage import layout
from f2f.storage.pyramid import PyramidShape

Codec = Literal["auto", "float16"]
Quality = Literal["small", "standard", "high"]
Resizing = Literal["torchvision", "detectron2"]


class Sampling(Record):
    """Which frames of a source are used, and at what size. With both steps, `frame_step` is for those with no rate."""

    frame_step: int | None = None
    step_seconds: float | None = 0.17
    max_size: int = 2048
    input_size: tuple[int, int] | None = added()
    """The shorter side that frames are scaled to, and the most for the longer one. None keeps their own size."""
    resizing: Resizing | None = added()
    """Whose rounding and filter that scaling follows."""


class Setting(Record):
    """How a block is coded: how many leading codes it keeps, and the quantiser's step."""

    codes: int = Field(ge=1)
    step: float = Field(gt=0)


class Agreement(Record):
    """Masks from stored features against masks from uncompressed ones, on a sample of frames. Classes must match."""

    ap50: float
    ap: float
    frames: int
    objects: int

    @classmethod
    def pooled(cls, parts: Sequence[Agreement]) -> Agreement | None:
        """Weighted by their objects."""
        if not (objects := sum(part.objects for part in parts)):
            return None
        ap50, ap = (round(sum(getattr(x, key) * x.objects for x in parts) / objects, 2) for key in ("ap50", "ap"))
        return cls(ap50=ap50, ap=ap, frames=sum(part.frames for part in parts), objects=objects)


class Calibration(Record):
    model_codes: int = Field(ge=1)
    """How many leading codes the default forecaster reads. They share a chunk, so it reads nothing else."""
    setting: Setting | None
    """What blocks start from. None means that the features are kept as float16."""
    needs_float32: bool = False
    """Whether the backbone must run in float32 even where bfloat16 is faster."""
    error_limit: float
    """The relative error past which a block gets more codes or a finer step."""
    agreement: Agreement | None
    """None if the calibration frames held too few objects to measure it."""
    bytes_per_pixel: float


class Manifest(Record):
    version: int = layout.FORMAT_VERSION
    detector: str
    """A hash of the weights' values and the preprocessing."""
    detector_file: str
    basis: str
    family: str = "mask_rcnn"
    """The detector's."""
    pyramid: PyramidShape
    channels: int = Field(ge=1)
    """Of the widest level."""
    sampling: Sampling
    codec: Codec
    quality: Quality
    calibration: Calibration

    @model_validator(mode="before")
    @classmethod
    def _read_format_1(cls, fields: Any) -> Any:
        return fields if "pyramid" in fields else fields | {"pyramid": PyramidShape.fpn(fields.get("channels", 0))}

    @model_serializer(mode="wrap")
    def _write_format_1(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if self.version > 1 or key not in ("family", "pyramid")}

    @property
    def arrays(self) -> tuple[str, ...]:
        """The names of each clip's arrays."""
        return (*self.pyramid.names, layout.OBJECTNESS)


class Shard(Record):
    bytes: int
    sha256: str


class Block(Record):
    setting: Setting | None
    shards: dict[str, Shard] = Field(default_factory=dict)
    """By array: each level's, and `objectness`."""
    cuts: tuple[int, ...] | None = added()
    """Those of its frames that start a new shot. None if they were not looked for."""
    agreement: Agreement | None = added()
    """In the first block of each span whose masks were checked."""


class Source(Record):
    """Hashes that recognise a clip's source without giving its path away."""

    place: str
    stamp: str
    """Of its files' sizes and times. While this holds, the content need not be read again."""
    content: str


def _relative(name: str) -> str:
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"{name!r} is not a clip name")
    return name


class Clip(Record):
    """A clip. Its record is written last, so a clip that has one is whole."""

    name: Annotated[str, AfterValidator(_relative)]
    folder: str = Field(pattern=rf"^{layout.CLIPS}/[0-9a-f]{{16}}-[0-9a-f]{{8}}$")
    source: Source
    frames: tuple[int, ...]
    """Indices in the source, from zero."""
    size: tuple[int, int]
    """(height, width) at which the backbone saw the frames."""
    step_seconds: float | None
    blocks: tuple[Block, ...] = ()
    reading: str | None = added()
    """What was done to its pictures beyond decoding them."""
    fps: float | None = added()
    """The rate that the user gave, for if the source has none."""
    file_names: tuple[str, ...] | None = added()
    """Of the stored frames, if each had a file."""

    @property
    def pictures(self) -> tuple[object, ...]:
        """All that its features depend on, within one store."""
        return self.source.content, self.frames, self.size, self.reading

    @property
    def block_count(self) -> int:
        return -(-len(self.frames) // layout.BLOCK_FRAMES)

    @property
    def shots(self) -> list[range]:
        """Runs of positions among the stored frames, with no scene cut inside any."""
        cuts = [bisect_left(self.frames, frame) for block in self.blocks for frame in block.cuts or ()]
        return list(starmap(range, pairwise([0, *cuts, len(self.frames)])))

    @property
    def searched_for_cuts(self) -> bool:
        return all(block.cuts is not None for block in self.blocks)

    @property
    def agreement(self) -> Agreement | None:
        return Agreement.pooled([block.agreement for block in self.blocks if block.agreement])

    def block_frames(self, block: int) -> tuple[int, ...]:
        return self.frames[block * layout.BLOCK_FRAMES : (block + 1) * layout.BLOCK_FRAMES]


def folder_stem(name: str) -> str:
    """What the folders of all versions of a clip's source start with."""
    return f"{layout.CLIPS}/{sha256(name)[:16]}"


def clip_folder(name: str, pictures: object) -> str:
    """Other pictures get a new folder, so the old clip stays whole until the new one is."""
    return f"{folder_stem(name)}-{sha256(to_json(pictures))[:8]}"
