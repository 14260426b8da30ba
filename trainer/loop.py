"""Training one level. This is a plain function that reads only the store and writes only its own files."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count

import torch
from torch import Tensor

from f2f.pipeline.runtime import hardware
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.store import FeatureStore
from f2f.trainer import checkpoint, tensor_file
from f2f.trainer.checkpoint import State
from f2f.trainer.journal import Journal
from f2f.trainer.models import build_model, codes_read
from f2f.trainer.objective import make_optimiser, relative_error, rollout_loss
from f2f.trainer.pace import Pace
from f2f.trainer.run import HANDOVER, Run, checkpoint_key, start_key, weights_key
from f2f.trainer.sampling import Batch, Sampler

_SAVE_SECONDS = (2, 30)
"""The least and the most between saves. Within them, saving takes a hundredth of the time."""
_LOG_SECONDS = 2
_VALIDATION_BATCHES = 8
_CLEAR_GAIN = 0.995
_MOST_BAD_STEPS = 10


@dataclass(frozen=True)
class LevelJob:
    run: str
    store: str
    level: int
    clock_zero: float
    """The Unix time at which the run would have begun, had it never been interrupted."""
    deadline: float | None = None
    """Unix time, under a budget of minutes."""
    handover: bool = False
    """Stop where the other levels start from this one."""
    niceness: int = 0


def train_level(job: LevelJob) -> dict[str, str]:
    """Train from the level's checkpoint to the end of the job. Returns where it ran."""
    trainer = _Trainer(job)
    if job.niceness:  # only now, or it could spend a short budget on starting up
        os.nice(job.niceness)
    trainer.train()
    return {"host": os.uname().nodename, "pid": str(os.getpid()), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES", "")}


class _Trainer:
    def __init__(self, job: LevelJob) -> None:
        self.job, self.run, self.device = job, Run.open(job.run), hardware.device()
        store, record, level = FeatureStore.open(job.store), self.run.record, job.level
        self.settings = own = record.settings.level(level)
        self.model = build_model(record.settings.model, store.manifest, level, own.seed)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = make_optimiser(self.model, own)
        restored = checkpoint.restore(self.run.files, checkpoint_key(level), self.model, self.optimiser)
        self.state, self.best = (State(**restored[0]), restored[1]) if restored else self._begin()
        self.published_step = -1
        self.journal = Journal(self.run, level, self.state.log_bytes, self.state.step)

        sampler = partial(
            Sampler, store, codes=codes_read(record.settings.model, store.manifest), device=self.device.type
        )
        self.samplers = {
            tuning: sampler(record.training, level, own, steps=own.unroll if tuning else 1) for tuning in (False, True)
        }
        plain = own.model_copy(update={"augment": False})
        self.validation = sampler(record.validation or record.training, level, plain, steps=own.unroll)
        until = record.settings.p5_first_share if job.handover else 1
        self.pace = Pace(own, self.state, until, job.deadline)

    def train(self) -> None:
        state, pace, meter = self.state, self.pace, _Meter()
        next_save, bad_steps = time.monotonic() + _SAVE_SECONDS[0], 0
        for batch in meter.timed(self._batches()):
            loss, single = self._update(batch), not pace.finetuning
            pace.advance()
            if single and pace.finetuning:
                tensor_file.write(self.run.files, weights_key(self.job.level, False), self.model.state_dict())
            bad_steps = bad_steps + 1 if loss is None else 0
            if bad_steps == _MOST_BAD_STEPS or (bad_steps and pace.done):
                raise self._diverged()
            if loss is None:
                continue
            meter.add(loss, self.settings.batch)
            error = self._validate() if pace.validation_due else None
            if error is not None or pace.done or meter.seconds > _LOG_SECONDS:
                self.journal.add(
                    state.step,
                    **meter.take(),
                    validation=error,
                    best=state.best_error,
                    progress=state.progress,
                    seconds_left=pace.seconds_left,
                )
            if (now := time.monotonic()) >= next_save and not pace.done:
                self._save()
                next_save = now + min(max(100 * (time.monotonic() - now), _SAVE_SECONDS[0]), _SAVE_SECONDS[1])
        if self.job.handover:
            tensor_file.write(self.run.files, HANDOVER, self.model.state_dict())
        self._save()

    def _begin(self) -> tuple[State, dict[str, Tensor]]:
        record, level = self.run.record, self.job.level
        from_p5 = record.settings.p5_start and level != 5
        key = start_key(level) if record.init else HANDOVER if from_p5 else None
        if key:
            start = tensor_file.read(self.run.files, key)
            if start is None:
                raise F2FError(f"{self.run.files.path / key} is missing. Restore it, or train a new run.")
            self.model.load_state_dict(start[0], strict=False)  # the paper's P2 has refiners that P5 lacks
        return State(), {}

    def _batches(self) -> Iterator[Batch]:
        """Single steps, then autoregressive fine-tuning. Batches are read ahead, and wasted only at the change."""
        for tuning, sampler in self.samplers.items():
            batches = prefetched(map(sampler.batch, count(self.state.step)))
            while not self.pace.done and self.pace.finetuning == tuning:
                yield next(batches)

    def _update(self, batch: Batch) -> float | None:
        """The loss; None, with the weights untouched, if it or its gradient is not finite."""
        loss = rollout_loss(self.model, batch, self.settings.object_weight)
        self.optimiser.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_gradient or torch.inf)
        if not (loss + norm).isfinite():
            return None
        self.optimiser.param_groups[0]["lr"] = self.pace.learning_rate
        self.optimiser.step()
        return loss.item() / (len(batch.frames) - INPUT_FRAMES)

    def _validate(self) -> float:
        state = self.state
        error = relative_error(
            self.model, map(self.validation.batch, range(_VALIDATION_BATCHES)), self.settings.object_weight
        )
        if not error < torch.inf:
            raise self._diverged()
        state.validated_step, state.validated_progress = state.step, state.progress
        state.stale = 0 if state.best_error is None or error < _CLEAR_GAIN * state.best_error else state.stale + 1
        if state.best_error is None or error <= state.best_error:
            state.best_error, state.best_step = error, state.step
            self.best = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        return error

    def _save(self) -> None:
        """The weights go first, so a checkpoint that says it is finished always has them beside it."""
        state = self.state
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged()
        if self.best and self.published_step != state.best_step:
            tensor_file.write(self.run.files, weights_key(self.job.level), self.best)
            self.published_step = state.best_step
        state.clock, state.log_bytes = max(time.time() - self.job.clock_zero, state.clock), self.journal.size
        checkpoint.save(
            self.run.files, checkpoint_key(self.job.level), self.model, self.optimiser, asdict(state), self.best
        )

    def _diverged(self) -> F2FError:
        return F2FError(
            f"Its loss is not finite at step {self.state.step}; the last good checkpoint is untouched. "
            "Train a new run with a lower learning_rate."
        )


class _Meter:
    """Averages since the last journal line."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._since, self._waited, self._samples = time.perf_counter(), 0.0, 0
        self._losses: list[float] = []

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._since

    def timed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, loss: float, samples: int) -> None:
        self._losses.append(loss)
        self._samples += samples

    def take(self) -> dict[str, float]:
        seconds, loss = self.seconds, sum(self._losses) / len(self._losses)
        values = {"loss": loss, "samples_per_second": self._samples / seconds, "waiting": self._waited / seconds}
        self._reset()
        return values
