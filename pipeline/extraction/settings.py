"""What a user asks of a store, and whether an existing store is that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from f2f.core.errors import F2FError
from f2f.core.options import SIDES, input_size
from f2f.storage.records import Codec, Manifest, Quality, Sampling

if TYPE_CHECKING:
    from f2f.pipeline.detectors.base import Detector


@dataclass(frozen=True)
class Request:
    """The options that were given. One left as None follows the store, or takes its default in a new one."""

    codec: Codec | None
    quality: Quality | None
    step_seconds: float | None
    frame_step: int | None
    max_size: int | None
    input_size: str | Sequence[int] | None

    def __post_init__(self) -> None:
        for flag, value, choices in (("codec", self.codec, Codec), ("quality", self.quality, Quality)):
            if value not in (None, *get_args(choices)):
                raise F2FError(f"--{flag} must be one of {', '.join(get_args(choices))}, not {value!r}.")
        if self.step_seconds is not None and self.frame_step is not None:
            raise F2FError("--step-seconds and --frame-step both set the step. Pass one of them.")
        for flag, step in (("step-seconds", self.step_seconds), ("frame-step", self.frame_step)):
            if step is not None and not 0 < step < math.inf:
                raise F2FError(f"--{flag} must be above zero, not {step}.")
        if self.max_size is not None and self.max_size not in SIDES:
            raise F2FError(f"--max-size must be from {SIDES[0]} to {SIDES[-1]} pixels, not {self.max_size}.")
        if self.input_size is not None:
            input_size(self.input_size)

    def sampling(self, model: Manifest | None, detector: Detector | None) -> Sampling:
        """Unless it is given, the input size is the store's or, for a new one, the detector's own."""
        base = model.sampling if model else Sampling()
        stepped = self if self.frame_step or self.step_seconds else base
        size, resizing = base.input_size, base.resizing
        if detector:
            size = size if model else detector.input_size
            resizing = detector.resizing
        size = size if self.input_size is None else input_size(self.input_size)
        return Sampling(
            frame_step=stepped.frame_step,
            step_seconds=stepped.step_seconds,
            max_size=self.max_size or base.max_size,
            input_size=size,
            resizing=resizing if size else None,
        )

    def coding(self, model: Manifest | None) -> tuple[Codec, Quality]:
        return self.codec or (model.codec if model else "auto"), self.quality or (
            model.quality if model else "standard"
        )

    def check(self, manifest: Manifest, detector: Detector | None, location: str) -> None:
        """Refuse to mix features that were made differently."""
        sampling, (codec, quality) = self.sampling(manifest, detector), self.coding(manifest)
        pairs = {
            "detector weights or settings": (
                manifest.detector[:12],
                (detector.digest if detector else manifest.detector)[:12],
            ),
            "frame step": (_step(manifest.sampling), _step(sampling)),
            "max size": (manifest.sampling.max_size, sampling.max_size),
            "input size": (_size(manifest.sampling), _size(sampling)),
            "codec": (manifest.codec, codec),
            "quality": (manifest.quality, quality),
        }
        differences = [f"{name} {has}, not {asked}" for name, (has, asked) in pairs.items() if has != asked]
        if differences:
            raise F2FError(
                f"{location} was made with {'; '.join(differences)}. "
                "Leave the option out to follow the store, or extract to a new one."
            )


def _step(sampling: Sampling) -> str:
    return f"{sampling.frame_step} frames" if sampling.frame_step else f"{sampling.step_seconds:g} s"


def _size(sampling: Sampling) -> str:
    return ",".join(map(str, sampling.input_size or ["native"]))
