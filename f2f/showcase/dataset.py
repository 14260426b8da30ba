"""The street world on disk, in Cityscapes' layout."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from f2f.pipeline.runtime.console import progress
from f2f.pipeline.sources.cityscapes import ANNOTATED, LENGTH, RATE, SEQUENCES
from f2f.prediction.drawing import video_writer
from f2f.showcase.render import render
from f2f.showcase.world import make_street

CITY = "toytown"
_VIDEO_SECONDS = 4


@dataclass(frozen=True)
class World:
    size: tuple[int, int]
    train_sequences: int
    val_sequences: int
    extra_stills: int
    """Labelled training images with no sequence around them. Only the detector learns from these."""


def write_world(root: Path, world: World) -> None:
    """Every street comes from a seed of its own, so the splits share none."""
    streets = [("train", number, True) for number in range(world.train_sequences)]
    streets += [("train", world.train_sequences + number, False) for number in range(world.extra_stills)]
    streets += [("val", number, True) for number in range(world.val_sequences)]
    with progress("Drawing streets", len(streets)) as advance:
        for split, number, moving in streets:
            street = make_street(np.random.default_rng([split == "val", number]), LENGTH / RATE)
            for frame in range(LENGTH) if moving else [ANNOTATED]:
                picture, ids = render(street, frame / RATE, world.size)
                name = f"{split}/{CITY}/{CITY}_{number:06d}_{frame:06d}"
                if moving:
                    _save(picture, root / SEQUENCES / f"{name}_leftImg8bit.png")
                if frame == ANNOTATED:
                    _save(picture, root / "leftImg8bit" / f"{name}_leftImg8bit.png")
                    _save(ids, root / "gtFine" / f"{name}_gtFine_instanceIds.png")
                    labels = np.where(ids < 1000, ids, ids // 1000).astype(np.uint8)
                    _save(labels, root / "gtFine" / f"{name}_gtFine_labelIds.png")
            advance(1)


def write_video(path: Path, size: tuple[int, int], seconds: float = _VIDEO_SECONDS, seed: int = 0) -> None:
    """A longer drive down a street that is in neither split."""
    street = make_street(np.random.default_rng([2, seed]), seconds)
    with video_writer(path, RATE) as add:
        for frame in range(round(seconds * RATE)):
            add(render(street, frame / RATE, size)[0])


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
