"""A run's folder. It describes itself, so it can be moved, and forecasting needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import model_validator
from torch import Tensor

from f2f.core import weight_files
from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import Folder, PathLike
from f2f.core.records import Record, added, parse, to_json
from f2f.core.weight_files import WeightFile
from f2f.core.windows import FrameRange
from f2f.storage.header import Header
from f2f.storage.pyramid import PyramidShape
from f2f.storage.records import Sampling
from f2f.trainer import format_3
from f2f.trainer.level_model import LevelModel
from f2f.trainer.model_spec import ModelSpec
from f2f.trainer.settings import LevelSettings, Settings, resolve

FORMAT_VERSION = 4
RECORD = "run.json"
STORE = "store"
"""A store without clips: the detector, the basis and the sampling rule."""

# In a level's folder:
CHECKPOINT, LOG = "checkpoint.safetensors", "log.jsonl"
SINGLE_STEP = "single-step.safetensors"
"""The weights from before fine-tuning."""
INITIAL = "start.safetensors"
"""Those of the run that this one started from."""
WARM_START = "handover.safetensors"
"""The coarsest level's, at the moment when the others start from them."""


class RunRecord(Record):
    version: int = FORMAT_VERSION
    settings: Settings
    store: str
    """Where the store was."""
    clips: dict[str, str]
    """By name, the hash of each clip's source."""
    training: tuple[FrameRange, ...]
    validation: tuple[FrameRange, ...]
    init: str | None
    """A hash of the weights that the run started from."""
    step_seconds: float | None = added()
    """The time between stored frames, if all its clips had the same."""

    @model_validator(mode="before")
    @classmethod
    def _read_format_3(cls, fields: Any) -> Any:
        return format_3.upgraded(fields) if fields.get("version") == 3 else fields


@dataclass(frozen=True)
class Run:
    files: Folder
    record: RunRecord
    given_model: str | type | None = None
    """The model's class as the user names it again, if it is not an installed one."""

    @classmethod
    def open(cls, path: PathLike, model: str | type | None = None) -> Run:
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
            return cls(files, RunRecord.unsealed(sealed, where), model)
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
    def shape(self) -> PyramidShape:
        return self.header.manifest.pyramid

    @property
    def finest(self) -> LevelSettings:
        """The finest level's settings, whose budget and seed stand for the run's."""
        return self.record.settings.level(self.shape.finest)

    @cached_property
    def spec(self) -> ModelSpec:
        name = self.record.settings.model
        if not self.given_model:
            return ModelSpec.installed(name, self.files.location)
        if not (spec := ModelSpec.given(self.given_model)).is_named(name):
            raise F2FError(f"{self.files.location} holds the model {name}, not {spec.name}. Pass that as --model.")
        return spec

    @property
    def codes(self) -> int | None:
        """How many leading codes its model works on, or None for the detector's own channels."""
        return self.spec.codes(self.header.manifest)

    @property
    def has_object_model(self) -> bool:
        return self.spec.predicts_flow and self.record.settings.object_width > 0

    def with_default_model(self) -> Run:
        """In memory only: what a new run on the same store would start as."""
        return Run(self.files, self.record.model_copy(update={"settings": resolve(self.shape)[0]}))

    def path(self, level: int, name: str = "") -> Path:
        """Of a file in a level's folder or, without a name, of the level's best weights."""
        return self.files.path / (f"p{level}/{name}" if name else f"p{level}.safetensors")

    def weights(self, level: int, finetuned: bool = True) -> Mapping[str, Tensor]:
        """The level's best validated weights, or those from before its fine-tuning over several time steps."""
        path = self.path(level, "" if finetuned else SINGLE_STEP)
        if (file := WeightFile.read(path)) is None:
            remedy = "yet. Finish it with `f2f train`" if finetuned else "from before fine-tuning. Train a new run"
            raise F2FError(f"{self.files.location} has no {path.relative_to(self.files.path)} {remedy}.")
        return file.tensors

    def digest(self, finetuned: bool = True) -> str:
        """A hash of all the levels' weights."""
        levels = {level: self.weights(level, finetuned) for level in self.shape.levels}
        return weight_files.digest({f"{at}/{name}": value for at in levels for name, value in levels[at].items()})

    def new_model(self, level: int) -> LevelModel:
        """With its seeded random weights."""
        settings = self.record.settings
        return self.spec.build(settings.hyperparameters, self.header.manifest, level, settings.level(level).seed)

    def model(self, level: int, finetuned: bool = True, weights_of: int | None = None) -> LevelModel:
        """The model of a level, with its own weights or those of the level `weights_of`."""
        weights_of = weights_of or level
        weights = self.weights(weights_of, finetuned)
        for built_for in dict.fromkeys([level, weights_of]):  # the paper's P2 has parts that its P5 lacks
            with suppress(RuntimeError):
                (model := self.new_model(built_for)).load_state_dict(weights)
                return model.eval()
        raise F2FError(
            f"The weights of P{weights_of} in {self.files.location} do not fit the model {self.spec.name}. "
            "Restore them, or the model's code as it was when they were trained."
        )
