"""Arguments and options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

Videos = Annotated[list[str], Argument(help="Video files, folders of them, folders of frames, or a Cityscapes root.")]
RunFolder = Annotated[str, Argument(help="A folder from `f2f train`.")]
Split = Annotated[str, Option(help="The split of a Cityscapes root.")]
Workers = Annotated[int | None, Option(help="Worker processes; 1 works without Ray. [default: from the hardware]")]
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Use this Ray cluster, not a private local one.")]
Horizon = Annotated[Literal["short", "mid", "long"], Option(help="1, 3 or 9 steps ahead.")]
Horizons = Annotated[str, Option(help="Some of short, mid and long.")]
Truth = Annotated[
    str | None, Option(help="COCO, YouTube-VIS, MOT, MOTS, indexed PNGs or gtFine. [default: the detector's masks]")
]
HeadFile = Annotated[str | None, Option(help="A file from `f2f head train`. [default: the detector's own head]")]
InputSize = Annotated[
    str | None,
    Option(metavar="native|SHORTER,LONGER", help="The size that the detector sees. [default: what it was trained at]"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that are not this run's results for this video.")]
Fps = Annotated[float | None, Option(help="The frame rate of sources that do not say their own.")]
