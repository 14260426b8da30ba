"""A run's settings: the model's defaults, then a TOML file, then flags. They are checked before work starts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from f2f.pipeline.runtime.options import read_toml
from f2f.storage.errors import F2FError
from f2f.storage.files import local_path
from f2f.storage.layout import LEVELS

RECIPES = Path(__file__).with_name("recipes")
LEVEL_NAMES = tuple(f"p{level}" for level in LEVELS)
_BUDGETS = {"minutes", "steps"}


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LevelSettings(_Checked):
    minutes: float | None = Field(None, gt=0)
    steps: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    optimiser: Literal["adamw", "adam", "sgd"]
    learning_rate: float = Field(gt=0)
    finetune_learning_rate: float = Field(gt=0)
    anneal: bool
    """Whether the learning rate falls to zero over the fine-tuning."""
    finetune_share: float = Field(ge=0, lt=1)
    """The last part of training, in which forecasts are fed back as inputs."""
    unroll: int = Field(ge=1, le=9)
    batch: int = Field(ge=1, le=4096)
    crop_pixels: int = Field(ge=0)
    """The side of a training crop, or 0 for whole frames."""
    augment: bool
    """Whether windows are mirrored and panned, and their paths varied, at random."""
    object_weight: float = Field(ge=0)
    """Added to a cell's weight in the loss, times its objectness."""
    max_gradient: float = Field(ge=0)
    """The norm that gradients are clipped to, or 0 for none."""


class Settings(_Checked):
    model: Literal["motion", "paper"]
    p5_start: bool
    p5_first_share: float = Field(gt=0, lt=1)
    """How much of its own training P5 does before the others start from it."""
    p2: LevelSettings
    p3: LevelSettings
    p4: LevelSettings
    p5: LevelSettings

    def level(self, level: int) -> LevelSettings:
        return getattr(self, f"p{level}")

    def differences(self, other: Settings, ignore: Collection[str] = ()) -> list[str]:
        """What `other` changes, budgets and the levels in `ignore` aside."""
        before, after = _flat(self.model_dump(exclude=set(ignore))), _flat(other.model_dump())
        changed = (key for key in before if before[key] != after[key] and not key.endswith(tuple(_BUDGETS)))
        return [f"{key} = {before[key]}, not {after[key]}" for key in changed]


def resolve(
    saved: Settings | None, config: str | Path | None, flags: Mapping[str, Any], levels: Collection[str]
) -> Settings:
    """Lay the file and the flags over a run's saved settings, or over the model's defaults for a new run.

    Level settings given by flag, or outside a level's table, apply to the `levels` being trained.
    """
    layers = [_read(config) if config else {}, {key: value for key, value in flags.items() if value is not None}]
    model = layers[1].get("model") or layers[0].get("model") or (saved.model if saved else "motion")
    if model not in ("motion", "paper"):
        origin = "--model" if flags.get("model") else f"In {config}, model"
        raise F2FError(f"{origin} must be motion or paper, not {model!r}.")
    if saved and saved.model == model:
        merged = saved.model_dump()
    else:
        merged = _overlay({name: {} for name in LEVEL_NAMES}, _read(RECIPES / f"{model}.toml"), LEVEL_NAMES)
    for layer, origin in zip(layers, (f"In {config}, ", "Among the options, ")):
        merged = _overlay(merged, layer, levels)
        try:
            settings = Settings.model_validate(merged)
        except ValidationError as error:
            raise F2FError(origin + _explained(error)) from error
        if any(settings.level(level).minutes and settings.level(level).steps for level in LEVELS):
            raise F2FError(f"{origin}minutes and steps both set the budget. Give one of them.")
    return settings


def _overlay(base: dict[str, Any], layer: Mapping[str, Any], levels: Collection[str]) -> dict[str, Any]:
    shared = {key: value for key, value in layer.items() if key in LevelSettings.model_fields}
    merged = base | {key: value for key, value in layer.items() if key not in shared}
    for name in LEVEL_NAMES:
        if isinstance(merged[name], dict):
            merged[name] = base[name]
            for table in (shared if name in levels else {}, layer.get(name, {})):
                replaced = dict.fromkeys(_BUDGETS) if _BUDGETS & table.keys() else {}
                merged[name] = merged[name] | replaced | table
    return merged


def _read(config: str | Path) -> dict[str, Any]:
    """A TOML file, or a recipe that ships with f2f, by name."""
    shipped = {recipe.stem: recipe for recipe in RECIPES.glob("*.toml")}
    path = shipped.get(str(config)) or local_path(config)
    if not path.is_file():
        raise F2FError(f"Cannot read {path}: there is no such file. Pass a TOML file or one of {sorted(shipped)}.")
    return read_toml(path)


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        known = ", ".join([*Settings.model_fields, *LevelSettings.model_fields])
        return f"there is no setting {key!r}. The settings are: {known}."
    return f"{key} cannot be {first['input']!r}. {first['msg']}."


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in settings.items() if key not in LEVEL_NAMES}
    return flat | {f"{name}.{key}": value for name in LEVEL_NAMES for key, value in settings.get(name, {}).items()}
