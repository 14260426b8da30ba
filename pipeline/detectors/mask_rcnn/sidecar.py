"""The TOML file beside a weights file, which says what the weights cannot say themselves."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator

from f2f.core.errors import F2FError
from f2f.core.options import input_size, read_toml
from f2f.pipeline.detectors.mask_rcnn.network import AnchorSizes, AspectRatios

Pixel = Annotated[float, Field(ge=0, le=255)]
Spread = Annotated[float, Field(gt=0, le=255)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Sidecar(BaseModel):
    """None stands for a key that is not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    input_size: Literal["native"] | tuple[int, int] | None = None
    classes: tuple[Name, ...] | None = Field(default=None, min_length=1)
    anchor_sizes: AnchorSizes | None = None
    aspect_ratios: AspectRatios | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    pixel_mean: tuple[Pixel, Pixel, Pixel] | None = None
    pixel_std: tuple[Spread, Spread, Spread] | None = None
    stride_in_1x1: bool | None = None

    @field_validator("input_size", mode="before")
    @classmethod
    def _as_the_option(cls, given: Any) -> object:
        return input_size(given, "input_size") or "native"

    @field_validator("channel_order", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> str:
        return str(given).lower()

    @classmethod
    def beside(cls, weights: Path) -> Sidecar:
        path = sidecar_path(weights)
        if not path.exists():
            return cls()
        content = read_toml(path)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "extra_forbidden":
                cause = f"there is no key {first['loc'][0]!r}. The keys are: {', '.join(cls.model_fields)}"
            else:
                cause = f"{first['loc'][0]} cannot be {content[str(first['loc'][0])]!r}. {first['msg']}"
            raise F2FError(f"In {path}, {cause}.") from error
        except F2FError as error:
            raise F2FError(f"In {path}, {error}") from error


def sidecar_path(weights: Path) -> Path:
    return weights.with_suffix(".toml")
