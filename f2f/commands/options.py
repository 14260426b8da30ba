"""Arguments and options that several commands share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from typer import Argument, Option

from f2f.core.files import PathLike, Paths

Names = str | Sequence[str]
"""A list, or one text with commas."""

Videos = Annotated[Paths, Argument(help="Video files, folders of them, folders of frames, or a Cityscapes root.")]
Cityscapes = Annotated[PathLike, Argument(help="A Cityscapes root, with leftImg8bit_sequence unpacked in it.")]
Store = Annotated[PathLike, Argument(help="A store from `f2f extract`: a folder or an s3:// URL.")]
RunFolder = Annotated[PathLike, Argument(help="A folder from `f2f train`.")]
OwnModel = Annotated[
    str | type | None, Option(metavar="MODULE:CLASS", help="The run's model again, if it is a class of your own.")
]
Split = Annotated[str, Option(help="The split of a Cityscapes root.")]
Workers = Annotated[int | None, Option(help="Worker processes; 1 works without Ray. [default: from the hardware]")]
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Use this Ray cluster, not a private local one.")]
HorizonName = Annotated[Literal["short", "mid", "long"], Option(help="1, 3 or 9 time steps ahead.")]
Horizons = Annotated[Names, Option(help="Some of short, mid and long.")]
TruthFile = Annotated[
    PathLike | None,
    Option(help="COCO, YouTube-VIS, MOT, MOTS, indexed PNGs or gtFine. [default: the detector's masks]"),
]
HeadFile = Annotated[PathLike | None, Option(help="A file from `f2f head train`. [default: the detector's own head]")]
WeightsOut = Annotated[PathLike, Option(help="The .safetensors file to write.")]
InputSize = Annotated[
    str | Sequence[int] | None,
    Option(metavar="native|SHORTER,LONGER", help="The size that the detector sees. [default: what it was trained at]"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that are not this run's results for this video.")]
Fps = Annotated[float | None, Option(help="The frame rate of sources that do not say their own.")]
Seed = Annotated[int, Option(help="For the weights and the order of examples.")]
