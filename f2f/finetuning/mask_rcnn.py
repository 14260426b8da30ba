"""Training a Mask R-CNN on pictures and their labels, wherever those come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from f2f.core import hardware
from f2f.core.instances import Mask, Size, class_key
from f2f.core.weight_files import WeightFile
from f2f.labels.base import LabelFile, Labels, read_sized
from f2f.pipeline.detectors.mask_rcnn.weights import Weights
from f2f.pipeline.sources.sizes import network_size, resized, size_of
from f2f.pipeline.sources.stills import read_image
from f2f.storage.records import Sampling
from f2f.trainer.job import Job, fit

_CROP = (512, 1024)
"""Larger images are cropped to this. They come at the scale that the detector will run at."""
_FEWEST_PIXELS = 20

_Example = tuple[Tensor, dict[str, Tensor]]


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    batch: int
    frozen_norm: bool
    sampling: dict[str, float] = field(default_factory=dict)


_LIGHT = {
    "rpn_pre_nms_top_n_train": 100,
    "rpn_post_nms_top_n_train": 100,
    "rpn_batch_size_per_image": 64,
    "box_batch_size_per_image": 32,
    "box_positive_fraction": 0.35,
}
FROM_NOTHING = Recipe(4e-3, 4, frozen_norm=False, sampling=_LIGHT)


def recipe_for(trained: Weights) -> Recipe:
    """A narrow network takes larger steps, and needs fewer proposals to learn from."""
    return Recipe(1e-4, 2, True) if trained.architecture.bottleneck else Recipe(1e-3, 4, True, _LIGHT)


def fit_detector(
    job: Job, start: Weights, recipe: Recipe, draw: Callable[[np.random.Generator], tuple[np.ndarray, Labels]]
) -> int:
    """`draw` gives a random uint8 picture with its labels. Classes that the detector lacks are left out."""
    model, device = start.model(frozen_norm=recipe.frozen_norm, **recipe.sampling), hardware.device()
    model.transform.resize = lambda image, target: (image, target)
    classes = [class_key(name) for name in start.architecture.classes]

    def batch(random: np.random.Generator) -> list[_Example]:
        return [_example(*draw(random), classes, random) for _ in range(recipe.batch)]

    def loss(examples: list[_Example]) -> Tensor:
        targets = [{name: value.to(device) for name, value in target.items()} for _, target in examples]
        return torch.stack(list(model([image.to(device) for image, _ in examples], targets).values())).sum()

    def result() -> WeightFile:
        return Weights.checked(model.cpu().state_dict(), str(job.path), start.architecture).to_file()

    return fit(job, model, batch, loss, recipe.learning_rate, result)


def labelled_image(
    pairs: Sequence[tuple[Path, LabelFile]], input_size: Size | None, random: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """A random one, at the scale that the detector will run at."""
    image, file = pairs[int(random.integers(len(pairs)))]
    pixels = read_image(image)
    found = read_sized(file, size_of(pixels), image)
    if not input_size:
        return pixels, found
    scaled = network_size(found.size, Sampling(input_size=input_size, max_size=input_size[1]))
    return resized(pixels, scaled), found.scaled(scaled)


def _example(pixels: np.ndarray, labels: Labels, classes: Sequence[str], random: np.random.Generator) -> _Example:
    top, left = (int(random.integers(max(side - most, 0) + 1)) for side, most in zip(labels.size, _CROP))
    mirror = random.choice([-1, 1])
    pixels = pixels[top : top + _CROP[0], left : left + _CROP[1]][:, ::mirror]
    size = pixels.shape[0], pixels.shape[1]
    cropped = [(name, mask.moved(-left, -top).within(size)) for name, mask in labels.objects if name in classes]
    objects = [(name, mask.full(size)[:, ::mirror]) for name, mask in cropped if mask.area >= _FEWEST_PIXELS]
    bounds = [Mask.from_full(mask) for _, mask in objects]
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1) / 255, {
        "boxes": torch.tensor([(box.left, box.top, box.right, box.bottom) for box in bounds]).float().view(-1, 4),
        "labels": torch.tensor([classes.index(name) for name, _ in objects], dtype=torch.int64),
        "masks": torch.from_numpy(np.array([mask for _, mask in objects], np.uint8).reshape(-1, *size)),
    }
