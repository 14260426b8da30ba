"""A run's folder. It describes itself, so it can be moved, and forecasting needs nothing else."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from f2f.storage.errors import DamagedError, F2FError
from f2f.storage.files import Folder
from f2f.storage.header import Header
from f2f.storage.layout import LEVELS
from f2f.storage.records import Record, Sampling, added, parse, to_json
from f2f.trainer import tensor_file
from f2f.trainer.models import build_model
from f2f.trainer.models.base import LevelModel
from f2f.trainer.settings import Settings
from f2f.trainer.split import Stretch

FORMAT_VERSION = 4
RECORD = "run.json"
STORE = "store"
"""A store without clips: the detector, the basis and the sampling rule."""


class RunRecord(Record):
    version: int = FORMAT_VERSION
    settings: Settings
    store: str
    """Where the store was."""
    clips: dict[str, str]
    """By name, the hash of each clip's source."""
    training: tuple[Stretch, ...]
    validation: tuple[Stretch, ...]
    init: str | None
    """A hash of the weights that the run started from."""
    step_seconds: float | None = added()
    """The time between stored frames, if all its clips had the same."""


@dataclass(frozen=True)
class Run:
    files: Folder
    record: RunRecord

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Run:
        files = Folder(path)
        where, data = f"{files.location}/{RECORD}", files.read(RECORD)
        if data is None:
            raise F2FError(f"There is no run at {files.location}. Check the path, or make one with `f2f train`.")
        try:
            sealed = parse(data, where)
            if sealed.get("version") in (1, 2):
                raise F2FError(
                    f"{files.location} has run format {sealed['version']}, whose model f2f no longer has. "
                    "Train again from its store: `f2f train STORE --run NEW`."
                )
            return cls(files, RunRecord.unsealed(sealed, where))
        except DamagedError as error:
            raise DamagedError(
                f"{error}. Restore the file; settings are changed with `f2f train`, not in it."
            ) from error

    def save(self) -> Run:
        self.files.write(RECORD, to_json(self.record.sealed()))
        return self

    @cached_property
    def header(self) -> Header:
        return Header.open(Folder(self.files.path / STORE))

    @property
    def sampling(self) -> Sampling:
        """The store's rule, but with the step time that the run learned, if there was one."""
        stored = self.header.manifest.sampling
        return stored.model_copy(update={"step_seconds": self.record.step_seconds or stored.step_seconds})

    @property
    def has_tuning(self) -> bool:
        """Whether its model says how much it doubts, so that training ends by fitting the scores to that."""
        return self.record.settings.model == "motion"

    def weights(self, level: int, finetuned: bool = True) -> dict[str, Tensor]:
        """The level's best validated weights, or those from before its fine-tuning over several steps."""
        loaded = tensor_file.read(self.files, weights_key(level, finetuned))
        if loaded is None:
            remedy = "yet. Finish it with `f2f train`" if finetuned else "from before fine-tuning. Train a new run"
            raise F2FError(f"{self.files.location} has no {weights_key(level, finetuned)} {remedy}.")
        return loaded[0]

    def digest(self, finetuned: bool = True) -> str:
        """A hash of the four levels' weights."""
        levels = {level: self.weights(level, finetuned) for level in LEVELS}
        return tensor_file.digest({f"{at}/{name}": value for at in LEVELS for name, value in levels[at].items()})

    def model(self, level: int, finetuned: bool = True, weights_of: int | None = None) -> LevelModel:
        """The model of a level, with its own weights or those of the level `weights_of`."""
        weights_of = weights_of or level
        kind = self.record.settings.model
        # The paper's P2 has parts that P5 lacks, and its networks do not otherwise depend on their level.
        model = build_model(kind, self.header.manifest, weights_of if kind == "paper" else level)
        try:
            model.load_state_dict(self.weights(weights_of, finetuned))
        except RuntimeError as error:
            path = self.files.path / weights_key(weights_of, finetuned)
            raise F2FError(f"{path} belongs to another model. Restore it.") from error
        return model.eval()


def weights_key(level: int, finetuned: bool = True) -> str:
    return f"p{level}.safetensors" if finetuned else f"p{level}/single-step.safetensors"


def start_key(level: int) -> str:
    """The weights that a level begins with, if not random ones."""
    return f"p{level}/start.safetensors"


def checkpoint_key(level: int) -> str:
    return f"p{level}/checkpoint.safetensors"


def log_key(level: int) -> str:
    return f"p{level}/log.jsonl"


HANDOVER = "p5/handover.safetensors"
"""P5's weights at the moment when the other levels start from them."""
