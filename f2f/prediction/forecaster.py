"""A trained run, ready to forecast."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from f2f.pipeline.detector.backbone import Backbone, Pyramid
from f2f.pipeline.detector.head import Head, Size
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.source import network_size, resized
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES, LEVELS
from f2f.trainer.models import codes_read
from f2f.trainer.run import Run

HORIZONS = {"short": 1, "mid": 3, "long": 9}
"""In steps."""


def horizon_steps(name: str) -> int:
    if name not in HORIZONS:
        raise F2FError(f"There is no horizon {name!r}. The horizons are {', '.join(HORIZONS)}.")
    return HORIZONS[name]


class Observation(NamedTuple):
    """A frame as the models read it."""

    pyramid: Pyramid
    size: Size
    source_size: Size


class Forecaster:
    """The detector's backbone, one model a level, and the detector's head."""

    def __init__(self, run: Run) -> None:
        header, dtype = run.header(), hardware.fast_dtype()
        self._models = {level: run.model(level).to(hardware.device()) for level in LEVELS}
        self.sampling = header.manifest.sampling
        self.weights = Weights.of_store(header)
        self._codes = codes_read(run.record.settings.model, header.manifest)
        basis = header.basis if self._codes else None
        self._backbone = Backbone(self.weights, dtype, basis)
        self._head = Head(self.weights, dtype, basis, self._codes)

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> Forecaster:
        return cls(Run.open(run))

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names by label."""
        return self.weights.architecture.classes

    def predict(self, frames: Sequence[np.ndarray], steps: int = 3) -> list[Instances]:
        """The instances of each of the next `steps` steps, at the frames' size.

        Args:
            frames: RGB uint8 (height, width, 3), oldest first and one step apart. The last four are used.
        """
        past = [np.asarray(frame) for frame in frames[-INPUT_FRAMES:]]
        shapes = {(frame.shape, str(frame.dtype)) for frame in past}
        if len(past) < INPUT_FRAMES or shapes != {((*past[0].shape[:2], 3), "uint8")} or not past[0].size:
            raise F2FError(
                f"A forecast takes {INPUT_FRAMES} RGB uint8 frames of one shape (height, width, 3), "
                f"not {len(past)} of {sorted(shapes)}."
            )
        if steps < 1:
            raise F2FError(f"steps must be 1 or more, not {steps}.")
        return [self.instances(future) for future in self.rollout([self.observe(frame) for frame in past], steps)]

    def observe(self, frame: np.ndarray) -> Observation:
        source_size = frame.shape[0], frame.shape[1]
        size = network_size(source_size, self.sampling.max_size)
        return Observation(self._backbone(resized(frame, size), self._codes), size, source_size)

    @torch.no_grad()
    def rollout(self, past: Sequence[Observation], steps: int) -> Iterator[Observation]:
        levels = [self._models[level].rollout([seen.pyramid[level] for seen in past], steps) for level in LEVELS]
        for futures in zip(*levels):
            yield past[-1]._replace(pyramid={level: future.frame for level, future in zip(LEVELS, futures)})

    def instances(self, observation: Observation) -> Instances:
        return self._head(*observation)
