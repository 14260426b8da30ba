"""Forecasts as a COCO annotation file, written as they come so that memory does not grow with the video."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from f2f.labels import rle
from f2f.pipeline.detector.instances import Instance, Instances


@contextmanager
def coco_writer(
    path: Path, info: Mapping[str, object], classes: Sequence[str]
) -> Iterator[Callable[[dict[str, Any], Instances], None]]:
    """Yields a function that adds an image, given as its COCO fields, with its instances."""
    images, ids = [], count(1)  # pycocotools takes an annotation id of 0 for "unmatched"
    with path.open("w") as file:
        file.write('{"annotations": [')

        def add(image: dict[str, Any], instances: Instances) -> None:
            images.append(image | {"height": instances.size[0], "width": instances.size[1]})
            for item, number in zip(instances, ids):
                annotation = {"id": number, "image_id": image["id"]} | _annotation(item, instances.size)
                file.write(("\n" if number == 1 else ",\n") + json.dumps(annotation))

        yield add
        categories = [{"id": label, "name": name} for label, name in enumerate(classes) if label and name != "N/A"]
        file.write("\n], " + json.dumps({"info": info, "images": images, "categories": categories})[1:] + "\n")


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
