"""Labelled images as torchvision's detectors take them. A batch depends only on the seed and its number."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from f2f.labels.cityscapes import read_labels
from f2f.pipeline.detector.instances import Mask
from f2f.pipeline.sources.stills import read_image
from f2f.storage.errors import F2FError

_CROP = (512, 1024)
"""Larger images are cropped to this, unscaled, because f2f runs detectors at a video's own size."""
_FEWEST_PIXELS = 20

Example = tuple[Tensor, dict[str, Tensor]]


def batch(
    pairs: Sequence[tuple[Path, Path]], classes: Sequence[str], size: int, seed: int, number: int
) -> list[Example]:
    random = np.random.default_rng([seed, number])
    return [_example(pairs[index], classes, random) for index in random.integers(len(pairs), size=size)]


def _example(pair: tuple[Path, Path], classes: Sequence[str], random: np.random.Generator) -> Example:
    image, labels_path = pair
    pixels, labels = read_image(image), read_labels(labels_path)
    if labels.size != pixels.shape[:2]:
        raise F2FError(f"{labels_path} is not the size of {image}. Resize both together.")
    starts = [random.integers(max(side - most, 0) + 1) for side, most in zip(labels.size, _CROP)]
    window, mirror = tuple(slice(start, start + most) for start, most in zip(starts, _CROP)), random.choice([-1, 1])
    pixels = pixels[window][:, ::mirror]
    objects = [(name, mask.full(labels.size)[window][:, ::mirror]) for name, mask in labels.objects]
    objects = [(name, mask) for name, mask in objects if mask.sum() >= _FEWEST_PIXELS]
    bounds = [Mask.from_full(mask) for _, mask in objects]
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1) / 255, {
        "boxes": torch.tensor([(box.left, box.top, box.right, box.bottom) for box in bounds]).float().view(-1, 4),
        "labels": torch.tensor([classes.index(name) for name, _ in objects], dtype=torch.int64),
        "masks": torch.from_numpy(np.array([mask for _, mask in objects], np.uint8).reshape(-1, *pixels.shape[:2])),
    }
