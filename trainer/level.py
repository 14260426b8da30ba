"""Training one level. This is a plain function that reads only the store and writes only its own files."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count

import torch
from torch import Tensor

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.prefetch import prefetched
from f2f.core.weight_files import WeightFile
from f2f.core.windows import INPUT_FRAMES
from f2f.storage.store import FeatureStore
from f2f.trainer import checkpoint
from f2f.trainer.checkpoint import State
from f2f.trainer.level_model import Batch
from f2f.trainer.logger import Logger
from f2f.trainer.loop import diverged, optimise
from f2f.trainer.objective import make_optimiser, relative_error, rollout_loss
from f2f.trainer.run import CHECKPOINT, INITIAL, LOG, SINGLE_STEP, WARM_START, Run
from f2f.trainer.sampling import Sampler
from f2f.trainer.scheduler import Scheduler

_LOG_SECONDS = 2
_VALIDATION_BATCHES = 8
_CLEAR_GAIN = 0.995


@dataclass(frozen=True)
class LevelJob:
    run: str
    store: str
    model: str | type | None
    """As the user named it."""
    level: int
    clock_zero: float
    """The Unix time at which the run would have begun, had it never been interrupted."""
    deadline: float | None = None
    """Unix time, under a budget of minutes."""
    until_warm_start: bool = False
    """Stop where the other levels start from this one."""
    niceness: int = 0


def train_level(job: LevelJob) -> dict[str, str]:
    """Train from the level's checkpoint to the end of the job. Returns where it ran."""
    trainer = _Trainer(job)
    if job.niceness:  # only now, or it could spend a short budget on starting up
        os.nice(job.niceness)
    with closing(trainer.logger):
        trainer.train()
    return {"host": os.uname().nodename, "pid": str(os.getpid()), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES", "")}


class _Trainer:
    def __init__(self, job: LevelJob) -> None:
        self.job, self.run = job, Run.open(job.run, job.model)
        store, record, level = FeatureStore.open(job.store), self.run.record, job.level
        self.settings = own = record.settings.level(level)
        self.model = self.run.new_model(level)
        self.model.prepare_training()
        self.optimiser = make_optimiser(self.model, own)
        restored = checkpoint.restore(self.run.path(level, CHECKPOINT), self.model, self.optimiser)
        self.state, self.best = (State(**restored[0]), restored[1]) if restored else self._begin()
        self.published_step = -1
        sampler = partial(Sampler, store, codes=self.run.codes, device=hardware.device().type)
        self.samplers = {
            finetuning: sampler(record.training, level, own, steps=own.unroll if finetuning else 1)
            for finetuning in (False, True)
        }
        plain = own.model_copy(update={"augment": False})
        self.validation = sampler(record.validation or record.training, level, plain, steps=own.unroll)
        self.logger = Logger(self.run.path(level, LOG), self.state.log_bytes, self.state.step)
        until = record.settings.p5_first_share if job.until_warm_start else 1
        self.scheduler = Scheduler(own, self.state, until, job.deadline)

    def train(self) -> None:
        state, scheduler, own, meter = self.state, self.scheduler, self.settings, _Meter()
        finetuning = scheduler.finetuning
        for batch, loss in optimise(
            self.model,
            self.optimiser,
            scheduler,
            meter.timed(self._batches()),
            lambda batch: rollout_loss(self.model, batch, own.object_weight),
            self._save,
            seed=own.seed,
            max_gradient=own.max_gradient,
        ):
            if scheduler.finetuning and not finetuning:
                self._write_weights(SINGLE_STEP)
            finetuning = scheduler.finetuning
            if math.isnan(loss):
                continue
            meter.add(loss / (len(batch.frames) - INPUT_FRAMES), own.batch)
            error = self._validate() if scheduler.validation_due else None
            if error is not None or scheduler.done or meter.seconds > _LOG_SECONDS:
                self.logger.add(
                    state.step,
                    **meter.take(),
                    validation=error,
                    best=state.best_error,
                    progress=state.progress,
                    seconds_left=scheduler.seconds_left,
                )
        if self.job.until_warm_start:
            self._write_weights(WARM_START)
        self._save()

    def _begin(self) -> tuple[State, dict[str, Tensor]]:
        run, level = self.run, self.job.level
        if run.record.init or (run.record.settings.p5_start and level != run.shape.coarsest):
            path = run.path(level, INITIAL) if run.record.init else run.path(run.shape.coarsest, WARM_START)
            if (start := WeightFile.read(path)) is None:
                raise F2FError(f"{path} is missing. Restore it, or train a new run.")
            own = self.model.state_dict()  # a finer level may have further layers, or other channels
            fitting = {
                name: value for name, value in start.tensors.items() if own.get(name, value).shape == value.shape
            }
            self.model.load_state_dict(fitting, strict=False)
        return State(), {}

    def _batches(self) -> Iterator[Batch]:
        """Single steps, then autoregressive fine-tuning. Batches are read ahead, and wasted only at the change."""
        for finetuning, sampler in self.samplers.items():
            batches = prefetched(map(sampler.batch, count(self.state.step)))
            while not self.scheduler.done and self.scheduler.finetuning == finetuning:
                yield next(batches)

    def _validate(self) -> float:
        state = self.state
        batches = map(self.validation.batch, range(_VALIDATION_BATCHES))
        error = relative_error(self.model.eval(), batches, self.settings.object_weight)
        self.model.train()
        if not error < torch.inf:
            raise diverged(state.step)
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
            raise diverged(state.step)
        if self.best and self.published_step != state.best_step:
            WeightFile(self.best).write(self.run.path(self.job.level))
            self.published_step = state.best_step
        state.clock, state.log_bytes = max(time.time() - self.job.clock_zero, state.clock), self.logger.size
        checkpoint.save(self.run.path(self.job.level, CHECKPOINT), self.model, self.optimiser, asdict(state), self.best)

    def _write_weights(self, name: str) -> None:
        WeightFile(self.model.state_dict()).write(self.run.path(self.job.level, name))


class _Meter:
    """Averages since the last line of the log."""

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
