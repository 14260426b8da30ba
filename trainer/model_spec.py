"""From a model's name to its class, and from that and its hyperparameters to the model of a level."""

from __future__ import annotations

import inspect
import json
import pkgutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.files import file_sha256, local_path
from f2f.core.plugins import installed
from f2f.storage.records import Manifest
from f2f.trainer.level_model import LevelModel
from f2f.trainer.plain_model import PlainModel, users_code

DEFAULT_MODEL = "motion"
_PLAIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, tuple, list)}


@dataclass(frozen=True)
class ModelSpec:
    name: str
    """That of an installed model, or `module:Class`."""
    cls: type[nn.Module]

    @classmethod
    def given(cls, model: str | type) -> ModelSpec:
        """What the user has named in this call. Only that is ever imported by its path."""
        if isinstance(model, str) and ":" not in model:
            return cls.installed(model, "--model")
        found = _imported(model) if isinstance(model, str) else model
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise F2FError(f"--model must name a subclass of torch.nn.Module, and {str(model)[:80]} is not one.")
        return cls(f"{found.__module__}:{found.__name__}", found)

    @classmethod
    def installed(cls, name: object, origin: str) -> ModelSpec:
        """What a file may name: a built-in model, or an entry point of the group `f2f.models`."""
        models: dict[str, Callable[[], Any]] = installed("f2f.trainer.models", "Model", "f2f.models")
        if isinstance(name, str) and name in models:
            with users_code(f"The model {name} cannot be imported"):
                return cls(name, models[name]())
        if isinstance(name, str) and ":" in name:
            raise F2FError(
                f"{origin} names the model {name}, and f2f imports no code because a file says so. "
                f"If you trust that class, name it yourself: `--model {name}`, or `model=` in Python."
            )
        raise F2FError(f"{origin} names the model {name!r}. There are {', '.join(sorted(models))}, and MODULE:CLASS.")

    def is_named(self, name: str) -> bool:
        """A class may have moved to another module since, as from a script's `__main__`."""
        return name == self.name or (":" in name and name.rpartition(":")[2] == self.cls.__name__)

    @property
    def recipe(self) -> Mapping[str, Any]:
        return getattr(self.cls, "recipe", {})

    @property
    def sizes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.cls.sizes if issubclass(self.cls, LevelModel) else {}

    @property
    def predicts_flow(self) -> bool:
        return issubclass(self.cls, LevelModel) and self.cls.predicts_flow

    def codes(self, manifest: Manifest) -> int | None:
        """How many leading codes it works on, or None if it works on the detector's own channels."""
        return None if getattr(self.cls, "reads_features", False) else manifest.calibration.model_codes

    def source_digest(self) -> bytes | None:
        """Of the file that defines it, if there is one. Its forecasts change with its code too."""
        with suppress(OSError, TypeError):
            return file_sha256(Path(inspect.getfile(self.cls)))
        return None

    def hyperparameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its constructor's defaults that JSON can hold, overridden by those given."""
        values = {}
        for name, parameter in self._parameters().items():
            with suppress(TypeError):
                values[name] = json.loads(json.dumps(parameter.default))
        return values | json.loads(json.dumps(self._arguments(given), default=str))

    def build(self, hyperparameters: Mapping[str, Any], manifest: Manifest, level: int, seed: int = 0) -> LevelModel:
        arguments = self._arguments(hyperparameters)
        arguments |= {"level": level} if "level" in inspect.signature(self.cls).parameters else {}
        with hardware.seeded(seed), users_code(f"The model {self.name} cannot be built for P{level}"):
            model = self.cls(manifest.pyramid.width(level, self.codes(manifest)), **arguments)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise F2FError(f"The model {self.name} has no parameters to train. Give it some.")
        return model if isinstance(model, LevelModel) else PlainModel(model)

    def _parameters(self) -> dict[str, inspect.Parameter]:
        """All but the first, which takes the channels, and `level`."""
        others = list(inspect.signature(self.cls).parameters.values())[1:]
        return {x.name: x for x in others if x.name != "level" and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each as the type that it is annotated with, or else as that of its default."""
        parameters, arguments = self._parameters(), {}
        for name, value in given.items():
            if name not in parameters:
                known = ", ".join(parameters) or "none"
                raise F2FError(f"the model {self.name} has no hyperparameter {name!r}. It has: {known}.")
            annotation, default = parameters[name].annotation, parameters[name].default
            declared = type(default) if annotation is inspect.Parameter.empty else annotation
            kind = _PLAIN_TYPES.get(getattr(declared, "__name__", str(declared)))
            try:
                arguments[name] = value if value is None or not kind else TypeAdapter(kind).validate_python(value)
            except ValidationError as error:
                raise F2FError(f"hyperparameters.{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error
        return arguments


def _imported(reference: str) -> object:
    """`module:Class` is also looked for in the current folder, and `path/to/file.py:Class` in that file's."""
    module, _, name = reference.rpartition(":")
    file = local_path(module if module.endswith(".py") else f"{module}.py")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    with users_code(f"--model {reference} cannot be imported"):
        found = pkgutil.resolve_name(f"{file.stem}:{name}")
    loaded = getattr(sys.modules[file.stem], "__file__", None)
    if (file.is_file() or module.endswith(".py")) and not (loaded and Path(loaded).resolve() == file.resolve()):
        raise F2FError(f"--model {reference} would be read from {loaded}, and not from {file}. Rename the file.")
    return found
