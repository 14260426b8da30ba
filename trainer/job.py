"""Training a detector, a baseline or a head: a fixed number of steps that ends in one file."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from f2f.core import hardware
from f2f.core.console import progress
from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import sole_writer
from f2f.core.prefetch import prefetched
from f2f.core.records import sha256
from f2f.core.weight_files import WeightFile
from f2f.trainer import checkpoint
from f2f.trainer.loop import Cosine, optimise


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
        with suppress(DamagedError):
            file = WeightFile.read(self.path, needs_checksum=False)
            if file is None or self.notes.items() <= file.metadata.items():
                return file is not None
        raise F2FError(f"{self.path} exists, and was not made with these inputs and options. Move it, or use those.")


def fit[B](
    job: Job,
    model: nn.Module,
    draw: Callable[[np.random.Generator], B],
    loss: Callable[[B], Tensor],
    learning_rate: float,
    result: Callable[[], WeightFile] | None = None,
) -> int:
    """Train from the job's checkpoint, if any, and write `result()` or the weights. Returns its first step."""
    path = job.path.with_name(f"{job.path.name}.checkpoint")
    model.train().to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    with sole_writer(job.path), sole_writer(path):
        if job.finished():  # by another process, since the caller looked
            return job.steps
        restored = checkpoint.restore(path, model, optimiser)
        note: dict[str, Any] = restored[0] if restored else {**job.notes, "step": 0}
        if note["job"] != job.notes["job"]:
            raise F2FError(f"{path} was made with other inputs or options. Use those, or delete it.")
        schedule, remaining = Cosine(note["step"], job.steps, learning_rate), range(note["step"], job.steps)
        batches = prefetched(draw(np.random.default_rng([job.seed, step])) for step in remaining)

        def save() -> None:
            checkpoint.save(path, model, optimiser, job.notes | {"step": schedule.step}, {})

        with progress(f"Training {job.path.stem}", len(remaining)) as advance:
            for _ in optimise(model, optimiser, schedule, batches, loss, save, seed=job.seed, max_gradient=5):
                advance(1)
        model.eval()
        file = result() if result else WeightFile(model.state_dict())
        file._replace(metadata={**file.metadata, **job.notes}).write(job.path)
        path.unlink(missing_ok=True)
        return note["step"]
