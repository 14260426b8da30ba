"""The street world on disk, in Cityscapes' layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from f2f.core.console import progress
from f2f.core.files import replacing
from f2f.core.instances import regions
from f2f.inference.drawing import video_writer
from f2f.labels import rle
from f2f.pipeline.sources.cityscapes import ANNOTATED, LENGTH, RATE, SEQUENCES
from f2f.synthetic.render import render
from f2f.synthetic.signs import CLASSES, with_signs
from f2f.synthetic.world import make_street

CITY = "toytown"
_VIDEO_SECONDS = 4


@dataclass(frozen=True)
class World:
    size: tuple[int, int]
    train_sequences: int
    val_sequences: int
    extra_stills: int
    """Labelled training images with no sequence around them. Only the detector learns from these."""
    signs: bool = False
    """Whether it has signs too. The extra stills show all kinds equally often, as a detector's training set would."""

    def labels(self, root: Path, split: str) -> Path:
        """gtFine cannot name the signs' classes, so with them each split has a COCO file."""
        return root / "coco" / split / "labels.json" if self.signs else root


def write_world(root: Path, world: World) -> None:
    """Every street comes from a seed of its own, so the splits share none."""
    streets = [("train", number, True) for number in range(world.train_sequences)]
    streets += [("train", world.train_sequences + number, False) for number in range(world.extra_stills)]
    streets += [("val", number, True) for number in range(world.val_sequences)]
    categories = [{"id": label, "name": name} for label, name in CLASSES.items()]
    coco: dict[str, dict[str, list[Any]]] = {
        split: {"images": [], "annotations": [], "categories": categories} for split, _, _ in streets
    }
    with progress("Drawing streets", len(streets)) as advance:
        for split, number, moving in streets:
            random = np.random.default_rng([split == "val", number])
            street = make_street(random, LENGTH / RATE)
            street = with_signs(street, random, LENGTH / RATE, even=not moving) if world.signs else street
            for frame in range(LENGTH) if moving else [ANNOTATED]:
                picture, ids = render(street, frame / RATE, world.size)
                name = f"{split}/{CITY}/{CITY}_{number:06d}_{frame:06d}"
                if moving:
                    _save(picture, root / SEQUENCES / f"{name}_leftImg8bit.png")
                if frame == ANNOTATED and world.signs:
                    file_name = f"images/{Path(name).name}_leftImg8bit.png"
                    _save(picture, world.labels(root, split).parent / file_name)
                    _annotate(coco[split], file_name, ids)
                elif frame == ANNOTATED:
                    _save(picture, root / "leftImg8bit" / f"{name}_leftImg8bit.png")
                    _save(ids, root / "gtFine" / f"{name}_gtFine_instanceIds.png")
                    labels = np.where(ids < 1000, ids, ids // 1000).astype(np.uint8)
                    _save(labels, root / "gtFine" / f"{name}_gtFine_labelIds.png")
            advance(1)
    for split, content in coco.items() if world.signs else ():
        world.labels(root, split).write_text(json.dumps(content))


def write_video(
    path: Path, size: tuple[int, int], seconds: float = _VIDEO_SECONDS, seed: int = 0, *, signs: bool = False
) -> None:
    """A longer drive down a street that is in neither split."""
    random = np.random.default_rng([2, seed])
    street = make_street(random, seconds)
    street = with_signs(street, random, seconds) if signs else street
    with replacing(path) as partial, video_writer(partial, RATE) as add:
        for frame in range(round(seconds * RATE)):
            add(render(street, frame / RATE, size)[0])


def _annotate(coco: dict[str, list[Any]], file_name: str, ids: np.ndarray) -> None:
    image, (height, width) = len(coco["images"]), ids.shape
    coco["images"].append({"id": image, "file_name": file_name, "height": height, "width": width})
    for id_, mask in regions(ids, 1000).items():
        fields = {"id": len(coco["annotations"]) + 1, "image_id": image, "category_id": id_ // 1000}
        coco["annotations"].append(fields | {"segmentation": rle.encode(mask, (height, width))})


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
