"""The one resumable loop for everything but the forecaster: detectors, baselines and heads."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import torch
from torch import Tensor, nn

from f2f.pipeline.runtime import hardware
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, sole_writer
from f2f.storage.records import sha256
from f2f.trainer import checkpoint

B = TypeVar("B")
_SAVE_SECONDS = 45
_WARM_UP_STEPS = 30


@dataclass(frozen=True)
class Job:
    """A training that ends in the file `path`. The texts of `start` and `data` change whenever those do."""

    path: Path
    start: object
    data: object
    steps: int
    seed: int

    def __post_init__(self) -> None:
        if self.steps < 1 or not 0 <= self.seed < 2**31:
            raise F2FError(
                f"--steps must be 1 or more and --seed from 0 to {2**31 - 1}, not {self.steps} and {self.seed}."
            )

    def part(self, share: float) -> Job:
        return replace(self, steps=math.ceil(share * self.steps))

    @cached_property
    def notes(self) -> dict[str, str]:
        """For the metadata of the safetensors file."""
        return {"job": sha256(str((self.start, self.steps, self.seed, self.data)))}

    def finished(self) -> bool:
        """Whether the result is there. Any other file in its place is an error, never overwritten."""
        if not self.path.exists():
            return False
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                if self.notes.items() <= (file.metadata() or {}).items():
                    return True
        except (safetensors.SafetensorError, OSError):
            pass
        raise F2FError(f"{self.path} exists, and was not made with these inputs and options. Move it, or use those.")


def fit(
    job: Job,
    model: nn.Module,
    draw: Callable[[np.random.Generator], B],
    loss: Callable[[B], Tensor],
    learning_rate: float,
    result: Callable[[], bytes],
) -> int:
    """Train from the job's checkpoint, if any, and write `result()`. Returns the step that it resumed from."""
    files, key = Folder(job.path.parent), f"{job.path.name}.checkpoint"
    model.train().to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    with sole_writer(job.path), sole_writer(files.path / key):
        if job.finished():  # by another process, since the caller looked
            return job.steps
        restored = checkpoint.restore(files, key, model, optimiser)
        note: dict[str, Any] = restored[0] if restored else {**job.notes, "step": 0}
        if note["job"] != job.notes["job"]:
            raise F2FError(f"{files.path / key} was made with other inputs or options. Use those, or delete it.")
        remaining, saved = range(note["step"], job.steps), time.monotonic()
        batches = prefetched(draw(np.random.default_rng([job.seed, step])) for step in remaining)
        with progress(f"Training {job.path.stem}", len(remaining)) as advance, torch.random.fork_rng():
            for step, batch in zip(remaining, batches):
                torch.manual_seed(
                    job.seed << 32 | step
                )  # torchvision samples anchors and proposals from the global state
                schedule = min((step + 1) / _WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * step / job.steps)) / 2
                optimiser.param_groups[0]["lr"] = learning_rate * schedule
                _update(model, optimiser, loss(batch), step)
                if time.monotonic() - saved > _SAVE_SECONDS:
                    checkpoint.save(files, key, model, optimiser, job.notes | {"step": step + 1}, {})
                    saved = time.monotonic()
                advance(1)
        model.eval()
        files.write(job.path.name, result())
        files.delete(key)
        return note["step"]


def _update(model: nn.Module, optimiser: torch.optim.Optimizer, loss: Tensor, step: int) -> None:
    optimiser.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), 5).isfinite():
        raise F2FError(f"The loss is not finite at step {step}. Check the labels, or try another --seed.")
    optimiser.step()
