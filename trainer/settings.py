"""A run's settings: the model's defaults, its size, a TOML file, then flags. They are checked before work starts."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.files import local_path
from f2f.core.options import read_toml
from f2f.storage.pyramid import PyramidShape, for_level
from f2f.trainer.model_spec import DEFAULT_MODEL, ModelSpec

RECIPES = Path(__file__).with_name("recipes")
_FEWEST_FRAMES = {"large": 100_000, "base": 10_000}
"""That a store needs for a size to be the default on a GPU."""
_BUDGETS = {"minutes", "steps"}
_CROP_PIXELS = {2: 192, 3: 256, 4: 352, 5: 512}


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LevelSettings(_Checked):
    minutes: float | None = Field(None, gt=0)
    steps: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = Field(3e-3, gt=0)
    finetune_learning_rate: float = Field(3e-3, gt=0)
    anneal: bool = True
    """Whether the learning rate falls to zero over the fine-tuning."""
    finetune_share: float = Field(0.75, ge=0, lt=1)
    """The last part of training, which forecasts `unroll` time steps and not one."""
    unroll: int = Field(3, ge=1, le=9)
    batch: int = Field(4, ge=1, le=4096)
    crop_pixels: int = Field(ge=0)
    """The side of a training crop, or 0 for whole frames."""
    augment: bool = True
    """Whether windows are mirrored and panned, and their paths varied, at random."""
    object_weight: float = Field(4, ge=0)
    """Added to a cell's weight in the loss, times its objectness."""
    max_gradient: float = Field(1, ge=0)
    """The norm that gradients are clipped to, or 0 for none."""


class Settings(_Checked):
    model: str
    hyperparameters: dict[str, Any] = Field(default_factory=dict)
    """The arguments of the model's constructor."""
    p5_start: bool = True
    """Whether the finer levels start from the coarsest one's weights. That is P5 in most pyramids."""
    p5_first_share: float = Field(0.25, gt=0, lt=1)
    """How much of its own training the coarsest level does before that."""
    object_width: int = Field(96, ge=0, le=4096)
    """Of the object model's layers. With 0 there is none, and the levels' own flows move the features."""
    levels: dict[str, LevelSettings]

    def level(self, level: int) -> LevelSettings:
        return self.levels[f"p{level}"]

    def differences(self, other: Settings, ignore: Collection[str] = ()) -> list[str]:
        """What `other` changes, budgets and the levels in `ignore` aside."""
        before, after = _flat(self, ignore), _flat(other, ignore)
        return [f"{key} = {value}, not {after.get(key)}" for key, value in before.items() if value != after.get(key)]


def resolve(
    shape: PyramidShape,
    config: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    saved: Settings | None = None,
    init: Settings | None = None,
    levels: Collection[str] = (),
    stored_frames: int = 0,
) -> tuple[Settings, ModelSpec]:
    """Lay the file and the flags over a run's `saved` settings, or over the model's defaults for a new run.

    A new run takes its model and hyperparameters from `init`. In a saved one, level settings that are given by flag,
    or outside a level's table, apply only to the `levels` being trained.
    """
    file = _read(config) if config else {}
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    earlier, named = saved or init, file.pop("model", None)
    if "model" in given:
        spec = ModelSpec.given(given.pop("model"))
    elif named is not None:
        spec = ModelSpec.installed(named, str(config))
    else:
        spec = ModelSpec.installed(earlier.model if earlier else DEFAULT_MODEL, "The run")
    same_model = earlier if earlier and spec.is_named(earlier.model) else None
    size = given.pop("size", None)
    if size is not None and size not in spec.sizes:
        known = f"Its sizes are {', '.join(spec.sizes)}" if spec.sizes else "Leave --size out"
        raise F2FError(f"The model {spec.name} has no size {size!r}. {known}.")
    sized = spec.sizes.get(size or ("" if same_model else default_size(stored_frames)), {})
    layers = [(sized, f"In the sizes of {spec.name}, "), (file, f"In {config}, "), (given, "Among the options, ")]
    if saved and same_model:
        merged = saved.model_dump()
    else:
        crops = {f"p{level}": {"crop_pixels": for_level(_CROP_PIXELS, level)} for level in shape.levels}
        model = same_model.model_dump(include={"model", "hyperparameters"}) if same_model else {"model": spec.name}
        merged, levels = {"hyperparameters": {}, "levels": crops} | model, shape.names
        recipe = {key: value for key, value in spec.recipe.items() if key in levels or not re.fullmatch(r"p\d", key)}
        layers.insert(0, (recipe, f"In the recipe of {spec.name}, "))
    for layer, origin in layers:
        try:
            merged = _overlay(merged, layer, levels)
            settings = Settings.model_validate(merged)
            settings = settings.model_copy(update={"hyperparameters": spec.hyperparameters(settings.hyperparameters)})
        except (ValidationError, F2FError) as error:
            raise F2FError(origin + _explained(error, shape)) from error
        if any(own.minutes and own.steps for own in settings.levels.values()):
            raise F2FError(f"{origin}minutes and steps both set the budget. Give one of them.")
    return settings, spec


def default_size(stored_frames: int) -> str:
    """A larger model repays its slower steps only on a GPU, and only with enough video."""
    fitting = (size for size, fewest in _FEWEST_FRAMES.items() if stored_frames >= fewest)
    return next(fitting, "small") if hardware.device().type == "cuda" else "small"


def _overlay(base: dict[str, Any], layer: Mapping[str, Any], levels: Collection[str]) -> dict[str, Any]:
    """`layer` has the form of a file: level settings at the top, and a table for each level."""
    tables = {name: layer.get(name, {}) for name in (*base["levels"], "hyperparameters")}
    if wrong := next((name for name, table in tables.items() if not isinstance(table, dict)), None):
        raise F2FError(f"{wrong} cannot be {tables[wrong]!r}. It must be a table, as in [{wrong}].")
    if "levels" in layer:
        raise F2FError("there is no setting 'levels'. Pass --levels.")
    shared = {key: value for key, value in layer.items() if key in LevelSettings.model_fields}
    merged = base | {key: value for key, value in layer.items() if key not in shared and key not in tables}
    merged |= {"hyperparameters": base["hyperparameters"] | tables["hyperparameters"], "levels": {}}
    for name, own in base["levels"].items():
        for table in (shared if name in levels else {}, tables[name]):
            own = own | (dict.fromkeys(_BUDGETS) if _BUDGETS & table.keys() else {}) | table
        merged["levels"][name] = own
    return merged


def _read(config: str | Path) -> dict[str, Any]:
    """A TOML file, or a recipe that ships with f2f, by name."""
    shipped = {recipe.stem: recipe for recipe in RECIPES.glob("*.toml")}
    path = shipped.get(str(config)) or local_path(config)
    if not path.is_file():
        raise F2FError(f"Cannot read {path}: there is no such file. Pass a TOML file or one of {sorted(shipped)}.")
    return read_toml(path)


def _explained(error: ValidationError | F2FError, shape: PyramidShape) -> str:
    if isinstance(error, F2FError):
        return str(error)
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"])).removeprefix("levels.")
    if first["type"] == "extra_forbidden":
        known = [
            *(name for name in Settings.model_fields if name != "levels"),
            *shape.names,
            *LevelSettings.model_fields,
        ]
        return f"there is no setting {key!r}. The settings are: {', '.join(known)}."
    return f"{key} cannot be {first['input']!r}. {first['msg']}."


def _flat(settings: Settings, ignore: Collection[str]) -> dict[str, Any]:
    tables = {name: own.model_dump(exclude=_BUDGETS) for name, own in settings.levels.items() if name not in ignore}
    tables["hyperparameters"] = settings.hyperparameters
    nested = {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
    return settings.model_dump(exclude={"levels", "hyperparameters"}) | nested
