"""A trained run, ready to forecast."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.pipeline.detector.backbone import Backbone, Pyramid
from f2f.pipeline.detector.head import Head, Size
from f2f.pipeline.detector.instances import Instances, Mask
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.discovery import PathLike
from f2f.pipeline.sources.source import network_size, resized
from f2f.prediction.confidence import Confidence
from f2f.prediction.tracks import Tracker
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES, LEVELS
from f2f.storage.store import FeatureStore
from f2f.trainer.models import codes_read
from f2f.trainer.models.base import LevelModel
from f2f.trainer.run import Run

if TYPE_CHECKING:
    from f2f.prediction.stream import Stream

HORIZONS = {"short": 1, "mid": 3, "long": 9}
"""In steps."""

Links = Mapping[int, Tensor | None]
"""By level, what the models measured between a frame and the one a step before it."""


def horizon_steps(name: str) -> int:
    if name not in HORIZONS:
        raise F2FError(f"There is no horizon {name!r}. The horizons are {', '.join(HORIZONS)}.")
    return HORIZONS[name]


def check_frames(frames: Sequence[np.ndarray], count: int) -> None:
    shapes = {(frame.shape, str(frame.dtype)) for frame in frames}
    if len(frames) < count or shapes != {((*frames[0].shape[:2], 3), "uint8")} or not frames[0].size:
        wanted = f"{count} RGB uint8 frames of one shape" if count > 1 else "RGB uint8 frames of shape"
        raise F2FError(f"A forecast takes {wanted} (height, width, 3), not {len(frames)} of {sorted(shapes)}.")


def check_steps(steps: int) -> None:
    if steps < 1:
        raise F2FError(f"steps must be 1 or more, not {steps}.")


class Observation(NamedTuple):
    """A frame, real or forecast, as the models read it."""

    pyramid: Pyramid
    size: Size
    source_size: Size
    steps: int = 0
    """After the last real frame."""
    arrivals: Tensor | None = None
    """On P2's grid: how far each cell has come, in x and y, and the doubt about that."""


class Forecaster:
    """The detector's backbone, one model a level, and a head."""

    def __init__(
        self, run: Run, *, head: PathLike | None = None, tuned: bool = True, proposals: int | None = None
    ) -> None:
        self.run, self.sampling = run, run.header.manifest.sampling
        self._confidence = Confidence.of(run) if tuned else None
        self._models = self.models()
        self.weights = Weights.of_store(run.header)
        self._codes = codes_read(run.record.settings.model, run.header.manifest)
        self._basis = run.header.basis if self._codes else None
        self._other_head = None
        if head:
            from f2f.heads.files import load_head

            self._other_head = load_head(Path(head).expanduser(), run.header.manifest)
        self._limits = {"proposals": min(proposals, self.weights.architecture.proposals)} if proposals else None

    @classmethod
    def load(cls, run: PathLike, head: PathLike | None = None) -> Forecaster:
        """`head` is a file from `f2f head train`, to use in place of the detector's own head."""
        return cls(Run.open(run), head=head)

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names by label."""
        return (self._other_head or self.weights.architecture).classes

    def predict(self, frames: Sequence[np.ndarray], steps: int = 3) -> list[Instances]:
        """The instances of each of the next `steps` steps, at the frames' size and linked into tracks.

        Args:
            frames: RGB uint8 (height, width, 3), oldest first and one step apart. The last four are used.
        """
        past = [np.asarray(frame) for frame in frames[-INPUT_FRAMES:]]
        check_frames(past, INPUT_FRAMES)
        check_steps(steps)
        futures = self.rollout([self.observe(frame) for frame in past], steps)
        return Tracker().extend([self.instances(future) for future in futures])

    def stream(
        self, steps: int = 3, *, step_seconds: float | None = None, every_step: bool = False, every_frame: bool = False
    ) -> Stream:
        """Something to `push` live frames into, one at a time.

        Args:
            step_seconds: The time between the frames that a forecast reads. By default, the run's.
            every_step: Give the masks of each step, not only of the last.
            every_frame: Forecast from each frame, not only from those a step apart.
        """
        from f2f.prediction.stream import Stream

        _ = self._backbone, self._head  # built now, so that no live frame waits for them
        return Stream(self, steps, step_seconds, every_step, every_frame)

    def models(
        self, finetuned: bool = True, weights_of: int | None = None, tuned: bool = True
    ) -> dict[int, LevelModel]:
        models = {level: self.run.model(level, finetuned, weights_of).to(hardware.device()) for level in LEVELS}
        for model in models.values():
            model.reach = self._confidence.reach if self._confidence and tuned else 1.0
        return models

    def observe(self, frame: np.ndarray) -> Observation:
        source_size = frame.shape[0], frame.shape[1]
        size = network_size(source_size, self.sampling.max_size)
        return Observation(self._backbone(resized(frame, size), self._codes), size, source_size)

    def read(self, store: FeatureStore, clip: str, position: int, levels: Sequence[int] = LEVELS) -> Pyramid:
        """A stored frame, as `observe` would give it."""
        span, device = (position, position + 1), hardware.device().type
        if self._codes:
            return {level: store.codes(clip, level, *span, self._codes, device=device) for level in levels}
        return {level: store.features(clip, level, *span, device=device) for level in levels}

    def link(self, newer: Observation, older: Observation) -> Links:
        return {level: self._models[level].link(newer.pyramid[level], older.pyramid[level]) for level in LEVELS}

    @torch.no_grad()
    def rollout(
        self,
        past: Sequence[Observation],
        steps: int,
        first: int = 1,
        links: Sequence[Links] = (),
        models: Mapping[int, LevelModel] | None = None,
    ) -> Iterator[Observation]:
        """Steps `first` to `steps`. A level that `models` lacks is the next coarser one, enlarged."""
        models = models or self._models
        levels = [
            model.rollout([seen.pyramid[level] for seen in past], steps, first, [link[level] for link in links])
            for level, model in models.items()
        ]
        for number, futures in enumerate(zip(*levels), start=first):
            by_level = dict(zip(models, futures))
            pyramid = {level: models[level].sharpened(future.frame) for level, future in by_level.items()}
            for level in sorted(set(LEVELS) - set(pyramid), reverse=True):
                enlarged = F.interpolate(pyramid[level + 1], scale_factor=2.0, mode="bilinear")
                basis = self._basis
                pyramid[level] = (
                    basis.encode(basis.decode(enlarged, level + 1), level, self._codes) if basis else enlarged
                )
            arrivals = by_level[LEVELS[0]].arrivals if LEVELS[0] in by_level else None
            yield past[-1]._replace(pyramid=pyramid, steps=number, arrivals=arrivals)

    def instances(self, observation: Observation) -> Instances:
        found, doubts = self.doubted(observation)
        return self._confidence.applied(found, doubts, observation.steps) if self._confidence and doubts else found

    def doubted(self, seen: Observation) -> tuple[Instances, list[float]]:
        """The head's instances with their velocities, and the doubt about each one's place in pixels, if known."""
        found = self._head(seen.pyramid, seen.size, seen.source_size)
        if seen.arrivals is None:
            return found, []
        cell = 2 ** LEVELS[0] * seen.source_size[1] / seen.size[1]
        arrivals = cell * seen.arrivals[0].cpu().numpy()
        means = [_mean_over(item.mask, arrivals, cell) for item in found]
        moving = (replace(item, velocity=(x / seen.steps, y / seen.steps)) for item, (x, y, _) in zip(found, means))
        return Instances(found.size, tuple(moving)), [doubt for _, _, doubt in means]

    @cached_property
    def _backbone(self) -> Backbone:
        return Backbone(self.weights, hardware.fast_dtype(), self._basis)

    @cached_property
    def _head(self) -> Callable[[Pyramid, Size, Size], Instances]:
        if other := self._other_head:
            if self._codes:
                return other.instances
            encode = self.run.header.basis.encode
            return lambda pyramid, *sizes: other.instances(
                {at: encode(x, at, other.codes) for at, x in pyramid.items()}, *sizes
            )
        return Head(self.weights, hardware.fast_dtype(), self._basis, self._codes, self._limits)


def _mean_over(mask: Mask, planes: np.ndarray, cell: float) -> list[float]:
    """The mean of (channels, height, width) cells, each `cell` pixels wide, under a mask."""
    y, x = np.nonzero(mask.patch)
    sample = slice(None, None, len(y) // 500 + 1)
    rows, columns = (
        ((at[sample] + start) / cell).astype(int).clip(max=side - 1)
        for at, start, side in zip((y, x), (mask.top, mask.left), planes.shape[1:])
    )
    return planes[:, rows, columns].mean(1).tolist()
