"""How far one level is through its training, whether its budget is steps, minutes or neither."""

import math
import time

from f2f.trainer.checkpoint import State
from f2f.trainer.settings import LevelSettings

_WARM_UP_STEPS = 20
_VALIDATIONS = 20
_FEWEST_STEPS_BETWEEN, _OPEN_STEPS_BETWEEN = 25, 100
_PATIENCE = 5
_OPEN_WARM_START_STEPS = 300


def progress_under(settings: LevelSettings, state: State) -> float:
    """The state's progress under today's budget, which may be larger than the one that it was saved under."""
    if settings.minutes:
        return state.progress if state.minutes == settings.minutes else min(state.clock / (60 * settings.minutes), 1)
    steps = settings.steps or state.natural_steps
    return min(state.step / steps, 1) if steps else 0


class Scheduler:
    """Moves `state.progress` up to `until`. Under a budget of time, it gets there at `deadline`."""

    def __init__(self, settings: LevelSettings, state: State, until: float, deadline: float | None) -> None:
        self._own, self._state = settings, state
        state.progress, state.minutes = progress_under(settings, state), settings.minutes
        state.validated_progress = min(state.validated_progress, state.progress)
        self._until, self._deadline = until, deadline
        self._began, self._first_progress = time.time(), state.progress

    @property
    def step(self) -> int:
        return self._state.step

    @property
    def _open_ended(self) -> bool:
        return not (self._deadline or self._own.steps or self._state.natural_steps)

    @property
    def done(self) -> bool:
        if self._open_ended:
            return self._until < 1 and self._state.step >= _OPEN_WARM_START_STEPS
        return self._state.progress >= self._until

    @property
    def finetuning(self) -> bool:
        return self._state.progress >= 1 - self._own.finetune_share

    @property
    def learning_rate(self) -> float:
        """Steady through the single steps, so that a larger budget can pick a finished run up again."""
        own, state = self._own, self._state
        rate = own.finetune_learning_rate if self.finetuning else own.learning_rate
        if own.anneal:
            rate *= min((state.step + 1) / _WARM_UP_STEPS, (1 - state.progress) / (own.finetune_share or 0.4), 1)
        return rate

    @property
    def validation_due(self) -> bool:
        state = self._state
        if self._open_ended:
            return state.step - state.validated_step >= _OPEN_STEPS_BETWEEN
        spaced = state.step - state.validated_step >= _FEWEST_STEPS_BETWEEN
        return state.progress >= 1 or (spaced and state.progress - state.validated_progress >= 1 / _VALIDATIONS)

    @property
    def seconds_left(self) -> float | None:
        gained = self._state.progress - self._first_progress
        return (time.time() - self._began) * max(self._until - self._state.progress, 0) / gained if gained > 0 else None

    def advance(self) -> None:
        state = self._state
        state.step += 1
        if self._deadline:
            elapsed = (time.time() - self._began) / max(self._deadline - self._began, 1e-9)
            state.progress = (
                self._until if elapsed >= 1 else self._first_progress + elapsed * (self._until - self._first_progress)
            )
            return
        if self._open_ended and state.stale >= _PATIENCE:
            state.natural_steps = math.ceil(state.step / (1 - self._own.finetune_share))
        state.progress = progress_under(self._own, state)
