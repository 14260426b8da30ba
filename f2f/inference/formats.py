"""What `predict` writes. A format is one function, which takes forecasts as they come so that memory stays level."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from f2f.core.instances import Instance, Instances
from f2f.inference.drawing import captioned, tinted, video_writer
from f2f.inference.horizon import Horizon
from f2f.inference.video import ForecastFrame
from f2f.labels import rle
from f2f.pipeline.sources.sizes import size_of

MASKS, VIDEO = "forecast.json", "forecast.mp4"
_UNTIMED_RATE = 6

Add = Callable[[ForecastFrame], None]


class ClipInfo(NamedTuple):
    name: str
    step_seconds: float | None
    horizon: Horizon
    classes: Sequence[str]
    provenance: Mapping[str, object]
    """The horizon's name, and which run made the forecasts."""


@contextmanager
def write_coco(path: Path, clip: ClipInfo) -> Iterator[Add]:
    images, ids = [], count(1)  # pycocotools takes an annotation id of 0 for "unmatched"

    def add(forecast: ForecastFrame) -> None:
        if (found := forecast.instances) is None:
            return
        frame, (height, width) = forecast.frame, found.size
        image = {"id": frame, "frame": frame, "last_seen_frame": forecast.last_seen, "past_end": forecast.past_end}
        images.append(image | {"file_name": f"{clip.name}/{frame:06d}", "height": height, "width": width})
        for item, number in zip(found, ids):
            annotation = {"id": number, "image_id": frame} | _annotation(item, found.size)
            file.write(("\n" if number == 1 else ",\n") + json.dumps(annotation))

    with path.open("w") as file:
        file.write('{"annotations": [')
        yield add
        info = {"description": "Forecast by f2f", "clip": clip.name, "horizon_seconds": clip.horizon.seconds}
        categories = [{"id": label, "name": name} for label, name in enumerate(clip.classes) if label and name != "N/A"]
        rest = {"info": {**info, **clip.provenance}, "images": images, "categories": categories}
        file.write("\n], " + json.dumps(rest)[1:] + "\n")


@contextmanager
def write_overlay(path: Path, clip: ClipInfo) -> Iterator[Add]:
    """A video of each forecast, drawn over the frame that then came."""
    ahead = f"{clip.horizon.seconds:.2f} s" if clip.horizon.seconds else f"{clip.horizon.frames} frames"

    def add(forecast: ForecastFrame) -> None:
        caption = f"forecast {ahead} earlier" + (": past the end of the video" if forecast.past_end else "")
        caption = "no forecast across a scene cut" if forecast.instances is None else caption
        backdrop = forecast.backdrop // 2 if forecast.past_end else forecast.backdrop
        found = forecast.instances or Instances(size_of(backdrop), ())
        add_picture(captioned(tinted(backdrop, found), f"Frame {forecast.frame}, {caption}"))

    with video_writer(path, 1 / clip.step_seconds if clip.step_seconds else _UNTIMED_RATE) as add_picture:
        yield add


FORMATS: dict[str, Callable[[Path, ClipInfo], AbstractContextManager[Add]]] = {MASKS: write_coco, VIDEO: write_overlay}
"""By file name."""


def _annotation(item: Instance, size: tuple[int, int]) -> dict[str, Any]:
    left, top, right, bottom = item.box
    return {
        "category_id": item.label,
        "score": round(item.score, 5),
        "track_id": item.track,
        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
        "area": item.mask.area,
        "iscrowd": 0,
        "segmentation": rle.encode(item.mask, size),
    }
