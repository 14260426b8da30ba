"""The training loop. Levels, detectors, heads and baselines all go through it."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from f2f.core.errors import F2FError

_SAVE_SECONDS = (2, 60)
"""The least and the most between saves. Within them, saving takes a hundredth of the time."""
_MOST_BAD_STEPS, _WARM_UP_STEPS = 10, 30


class Schedule(Protocol):
    @property
    def step(self) -> int:
        """How many training steps are done."""

    @property
    def done(self) -> bool: ...

    @property
    def learning_rate(self) -> float: ...

    def advance(self) -> None: ...


@dataclass
class Cosine:
    step: int
    steps: int
    peak: float

    @property
    def done(self) -> bool:
        return self.step >= self.steps

    @property
    def learning_rate(self) -> float:
        warm_up, decay = min((self.step + 1) / _WARM_UP_STEPS, 1), 1 + math.cos(math.pi * self.step / self.steps)
        return self.peak * (warm_up * decay / 2)

    def advance(self) -> None:
        self.step += 1


def optimise[B](
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    schedule: Schedule,
    batches: Iterable[B],
    loss_of: Callable[[B], Tensor],
    save: Callable[[], None],
    *,
    seed: int,
    max_gradient: float,
) -> Iterator[tuple[B, float]]:
    """Take a training step on each batch, and yield it with its loss. `save` is called now and then before the end.

    A step depends only on its batch, the seed and its number, so a resumed training equals an unbroken one. One whose
    loss or gradient is not finite changes no weight, and yields NaN.
    """
    next_save, bad_steps = time.monotonic() + _SAVE_SECONDS[0], 0
    with torch.random.fork_rng():
        for batch in batches:
            torch.manual_seed((seed << 32 | schedule.step) % 2**64)  # for dropout, and torchvision's sampling
            loss = loss_of(batch)
            optimiser.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), max_gradient or math.inf)
            bad_steps = 0 if (loss + norm).isfinite() else bad_steps + 1
            if not bad_steps:
                optimiser.param_groups[0]["lr"] = schedule.learning_rate
                optimiser.step()
            schedule.advance()
            if bad_steps == _MOST_BAD_STEPS or (bad_steps and schedule.done):
                raise diverged(schedule.step)
            yield batch, math.nan if bad_steps else loss.item()
            if (now := time.monotonic()) >= next_save and not schedule.done and not bad_steps:
                save()
                next_save = now + min(max(100 * (time.monotonic() - now), _SAVE_SECONDS[0]), _SAVE_SECONDS[1])


def diverged(step: int) -> F2FError:
    return F2FError(
        f"Its loss is not finite at step {step}; the last good checkpoint is untouched. "
        "Start anew with another seed or a lower learning_rate, and check any labels."
    )
