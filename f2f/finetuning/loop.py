"""`finetune`: training a Mask R-CNN on labelled images, resumably."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import safetensors
import torch
from torchvision.models.detection import MaskRCNN

from f2f.finetuning import examples
from f2f.finetuning.start import SMALL, starting_weights
from f2f.labels.cityscapes import CLASSES, labelled_images
from f2f.pipeline.detector.weights import COCO, Weights
from f2f.pipeline.runtime import hardware
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.pipeline.sources.discovery import PathLike
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder
from f2f.storage.records import sha256
from f2f.trainer import checkpoint

_SAVE_SECONDS = 45
_WARM_UP_STEPS = 30


@dataclass(frozen=True)
class _Recipe:
    learning_rate: float
    batch: int
    frozen_norm: bool
    sampling: dict[str, float] = field(default_factory=dict)


_FROM_TRAINED = _Recipe(1e-4, 2, frozen_norm=True)
_FROM_NOTHING = _Recipe(
    4e-3,
    4,
    frozen_norm=False,
    sampling={
        "rpn_pre_nms_top_n_train": 100,
        "rpn_post_nms_top_n_train": 100,
        "rpn_batch_size_per_image": 64,
        "box_batch_size_per_image": 32,
        "box_positive_fraction": 0.35,
    },
)


@dataclass(frozen=True)
class FinetuneReport:
    detector: str
    classes: tuple[str, ...]
    images: int
    steps: int
    resumed_from_step: int


def finetune(
    labelled: PathLike, out: PathLike, *, detector: str | Path = COCO, steps: int = 6000, seed: int = 0
) -> FinetuneReport:
    """Train a detector for Cityscapes' eight classes on the `train` split of a folder in Cityscapes' layout."""
    path = Path(out).expanduser().absolute()
    if path.suffix != ".safetensors":
        raise F2FError(f"Detectors are written as safetensors. Pass {path.with_suffix('.safetensors')} as --out.")
    if steps < 1 or not 0 <= seed < 2**31:
        raise F2FError(f"--steps must be 1 or more and --seed from 0 to {2**31 - 1}, not {steps} and {seed}.")
    pairs = labelled_images(Path(labelled).expanduser(), "train")
    start = starting_weights(detector, list(CLASSES.values()), seed)
    job = sha256(str((start.digest, steps, seed, [(image.name, image.stat().st_size) for image, _ in pairs])))
    report = partial(FinetuneReport, str(path), start.architecture.classes, len(pairs), steps)
    if path.exists():
        if _job_of(path) != job:
            raise F2FError(f"{path} exists, and was not made with these images and options. Pass another --out.")
        return report(steps)

    recipe = _FROM_NOTHING if detector == SMALL else _FROM_TRAINED
    model = start.model(frozen_norm=recipe.frozen_norm, **recipe.sampling).train()
    model.transform.resize = lambda image, target: (image, target)
    model.to(hardware.device(), memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    files, key = Folder(path.parent), f"{path.name}.checkpoint"
    note, _ = checkpoint.restore(files, key, model, optimiser) or ({"job": job, "step": 0}, {})
    if note["job"] != job:
        raise F2FError(f"{files.path / key} was made with other images or options. Use those, or delete it.")

    draw = partial(examples.batch, pairs, start.architecture.classes, recipe.batch, seed)
    remaining, saved = range(note["step"], steps), time.monotonic()
    with progress("Training the detector", len(remaining)) as advance, torch.random.fork_rng():
        for step, batch in zip(remaining, prefetched(map(draw, remaining))):
            torch.manual_seed(seed << 32 | step)  # torchvision samples anchors and proposals from the global state
            schedule = min((step + 1) / _WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * step / steps)) / 2
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * schedule
            _update(model, optimiser, batch, step)
            if time.monotonic() - saved > _SAVE_SECONDS:
                checkpoint.save(files, key, model, optimiser, {"job": job, "step": step + 1}, {})
                saved = time.monotonic()
            advance(1)
    files.write(path.name, Weights.checked(model.cpu().state_dict(), str(path), start.architecture).to_bytes(job=job))
    files.delete(key)
    return report(note["step"])


def _update(model: MaskRCNN, optimiser: torch.optim.Optimizer, batch: list[examples.Example], step: int) -> None:
    device = hardware.device()
    targets = [{name: value.to(device) for name, value in target.items()} for _, target in batch]
    loss = torch.stack(list(model([image.to(device) for image, _ in batch], targets).values())).sum()
    optimiser.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), 5).isfinite():
        raise F2FError(f"The detector's loss is not finite at step {step}. Check the labels, or try another --seed.")
    optimiser.step()


def _job_of(path: Path) -> str | None:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("job")
    except (safetensors.SafetensorError, OSError):
        return None
