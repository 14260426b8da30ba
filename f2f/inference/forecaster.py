"""A trained run, ready to forecast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core import hardware, weight_files
from f2f.core.errors import F2FError
from f2f.core.files import PathLike, local_path
from f2f.core.instances import Instance, Instances, Size
from f2f.core.records import sha256
from f2f.core.windows import INPUT_FRAMES, FrameRange
from f2f.inference.mask_motion import FlowField, MovedInstance, Moves
from f2f.inference.objects.guide import Guide
from f2f.inference.objects.network import ObjectForecast, ObjectModel
from f2f.inference.objects.tracks import Links, Tracks
from f2f.inference.score_calibration import PRIOR, ScoreCalibration, alone, blended, merged, scored
from f2f.inference.tracking import Tracker
from f2f.pipeline.detectors.base import Backbone, Pyramid
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.sources.cuts import CutDetector
from f2f.pipeline.sources.sizes import network_input, size_of
from f2f.storage.store import FeatureStore
from f2f.trainer.level_model import Extrapolation, LevelModel, Prediction
from f2f.trainer.run import Run

if TYPE_CHECKING:
    from f2f.heads.base import BoxlessHead
    from f2f.inference.stream import Stream

HORIZONS = {"short": 1, "mid": 3, "long": 9}
"""In steps."""
_MOST_STEPS = 1000
_UNMEASURED_CERTAINTY = 0.25
"""The factor on certainties when a shot has shown only one frame, and so no motion."""

Stage = Literal["untrained", "levels", "calibrated"]
"""How much of a run's training to use: none, the levels' weights alone, or all."""


def horizon_steps(name: str) -> int:
    if name not in HORIZONS:
        raise F2FError(f"There is no horizon {name!r}. The horizons are {', '.join(HORIZONS)}.")
    return HORIZONS[name]


def check_frames(frames: Sequence[np.ndarray], count: int) -> None:
    shapes = {(frame.shape, str(frame.dtype)) for frame in frames}
    if len(frames) < count or shapes != {((*frames[0].shape[:2], 3), "uint8")} or not frames[0].size:
        wanted = f"{count} RGB uint8 frames of one shape" if count > 1 else "RGB uint8 frames of shape"
        raise F2FError(f"A forecast takes {wanted} (height, width, 3), not {len(frames)} of {sorted(shapes)}.")


def steps_up_to(steps: float) -> list[float]:
    """The whole steps before `steps`, and `steps` itself."""
    if not isinstance(steps, int | float | np.number) or not 0 < steps <= _MOST_STEPS:
        raise F2FError(f"steps must be a number above 0 and at most {_MOST_STEPS}, not {steps!r}.")
    return [*range(1, math.ceil(steps)), int(steps) if steps % 1 == 0 else float(steps)]


@dataclass(eq=False)
class Observation:
    """A real frame, as the models read it."""

    pyramid: Pyramid
    size: Size
    source_size: Size
    found: Instances | None = None
    """The head's instances, once they have been needed."""


@dataclass(frozen=True, eq=False)
class Motion:
    """What was measured between a frame and the one a time step before it."""

    flows: Mapping[int, Tensor | None]
    """By level."""
    links: Links | None
    """For an object model."""


class Future(NamedTuple):
    """A forecast frame, `steps` steps after `origin`."""

    origin: Observation
    steps: float
    pyramid: Pyramid
    moves: Moves | None
    """Of the origin's objects, by an object model."""
    forward_flow: Tensor | None
    """The finest level's, as in a model's `Prediction`."""
    splatted_flow: Tensor | None


class Forecaster:
    """The detector's backbone, one model a level, and a head."""

    def __init__(
        self, run: Run, *, head: PathLike | None = None, stage: Stage = "calibrated", candidates: int | None = None
    ) -> None:
        self.run = run = run.with_default_model() if stage == "untrained" else run
        self.sampling, self._levels, self._stage = run.sampling, run.shape.levels, stage
        self._calibration = ScoreCalibration.fitted(run) if stage == "calibrated" else None
        self._objects = ObjectModel(1) if stage == "untrained" else None
        if stage == "untrained":
            self._calibration = ScoreCalibration.unfitted()
        elif self._calibration and self._calibration.objects:
            self._objects = ObjectModel.read(run, self._calibration.objects)
        self._models = self.models()
        self.detector, self._codes = stored_detector(run.header), run.codes
        self._basis = run.header.basis if self._codes else None
        self._other_head = _other_head(run, head) if head else None
        own = self.detector.limits
        self._limits = own._replace(candidates=min(candidates or own.candidates, own.candidates))

    @classmethod
    def load(cls, run: PathLike, head: PathLike | None = None, *, model: str | type | None = None) -> Forecaster:
        """Open a run.

        Args:
            head: A file from `f2f head train`, to use in place of the detector's own head.
            model: The class that the run was trained with, or its `module:Class`, if it is one of your own.
        """
        return cls(Run.open(run, model), head=head)

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names by label."""
        return (self._other_head or self.detector).classes

    def predict(self, frames: Sequence[np.ndarray], steps: float = 3) -> list[Instances]:
        """The instances of each of the next `steps` steps, at the frames' size and linked into tracks.

        Args:
            frames: RGB uint8 (height, width, 3), oldest first and one step apart. The last four are used, or
                those of them that follow a scene cut.
        """
        past = [np.asarray(frame) for frame in frames[-INPUT_FRAMES:]]
        check_frames(past, INPUT_FRAMES)
        times, cuts = steps_up_to(steps), CutDetector()
        first = max(at * cuts.starts_shot(frame) for at, frame in enumerate(past))
        seen = [self.observe(frame) for frame in past[first:]]
        # The shot's first frame and first motion stand in for those that it is too young to have.
        motions = [self.motion(newer, older) for older, newer in pairwise(seen if len(seen) > 1 else 2 * seen)]
        futures = self.rollout((first * seen[:1] + seen), times, (first * motions[:1] + motions)[1 - INPUT_FRAMES :])
        found = [self.instances(future) for future in futures]
        if len(seen) == 1:
            found = [Instances(own.size, tuple(map(_unmeasured, own))) for own in found]
        return Tracker().extend(found, np.diff([0, *times]).tolist())

    def stream(
        self,
        steps: float = 3,
        *,
        step_seconds: float | None = None,
        every_step: bool = False,
        every_frame: bool = False,
    ) -> Stream:
        """Something to `push` live frames into, one at a time.

        Args:
            step_seconds: The time of a step, by default the run's. A forecast is `steps` times that far ahead,
                however far apart the frames come.
            every_step: Give the masks of each step, not only of the last.
            every_frame: Forecast from each frame, not only from those a step apart.
        """
        from f2f.inference.stream import Stream

        _ = self._backbone, self._head  # built now, so that no live frame waits for them
        return Stream(self, steps, step_seconds, every_step, every_frame)

    def models(
        self, finetuned: bool = True, weights_of: int | None = None, calibrated: bool = True
    ) -> dict[int, LevelModel]:
        build = partial(self.run.model, finetuned=finetuned, weights_of=weights_of)
        models = {level: (self.run.new_model if self._stage == "untrained" else build)(level) for level in self._levels}
        for model in models.values():
            model.eval().to(hardware.device())
            model.flow_gain = self._calibration.flow_gain if self._calibration and calibrated else 1.0
        return models

    def observe(self, frame: np.ndarray) -> Observation:
        pixels = network_input(frame, self.sampling)
        return Observation(self._backbone(pixels, self._codes), size_of(pixels), size_of(frame))

    def read(self, store: FeatureStore, clip: str, position: int, levels: Sequence[int] = ()) -> Pyramid:
        """A stored frame, as `observe` would give it."""
        frame, device = FrameRange(clip, position, position + 1), hardware.device().type
        return {level: store.window(frame, level, self._codes, device=device) for level in levels or self._levels}

    def motion(
        self, newer: Observation, older: Observation, linked: bool = False, levels: Sequence[int] = ()
    ) -> Motion:
        """With an object model it is always `linked`. `levels` are by default all, and begin with the finest."""
        levels = levels or self._levels
        flows = {at: self._models[at].backward_flow(newer.pyramid[at], older.pyramid[at]) for at in levels}
        if not (self._objects or linked) or (dense := flows[levels[0]]) is None:
            return Motion(flows, None)
        codes = newer.pyramid[levels[0]], older.pyramid[levels[0]]
        return Motion(flows, Links.by_codes(self.detect(newer), self.detect(older), codes, dense, self._cell(newer)))

    @torch.no_grad()
    def rollout(
        self,
        past: Sequence[Observation],
        steps: Sequence[float],
        motions: Sequence[Motion] = (),
        models: Mapping[int, LevelModel] | None = None,
        objects: ObjectModel | Literal[False] | None = None,
    ) -> Iterator[Future]:
        """At each of `steps`, in units of the time between the frames seen.

        Args:
            models: In place of its own. A level that they lack is the next coarser one, enlarged.
            objects: In place of its own object model, or False for none.
        """
        models, objects, last = models or self._models, self._objects if objects is None else objects, past[-1]
        motions = motions or [self.motion(newer, older) for older, newer in pairwise(past)]
        inputs = {at: ([seen.pyramid[at] for seen in past], [own.flows[at] for own in motions]) for at in models}
        if objects:
            tracks = Tracks.of([own.links for own in dict.fromkeys(motions) if own.links])
            extrapolations = {at: model.extrapolate(*inputs[at]) for at, model in models.items()}
            futures = self._guided(extrapolations, ObjectForecast(objects, tracks), last, steps)
        else:
            levels = [model.forecast(inputs[at][0], steps, inputs[at][1]) for at, model in models.items()]
            futures = ((dict(zip(models, predictions)), None) for predictions in zip(*levels))
        for number, (by_level, moves) in zip(steps, futures):
            pyramid = {level: models[level].sharpened(future.frame) for level, future in by_level.items()}
            for coarser, level in pairwise(reversed(self._levels)):
                if level not in pyramid:
                    enlarged = F.interpolate(pyramid[coarser], scale_factor=2.0 ** (coarser - level), mode="bilinear")
                    if self._basis:
                        enlarged = self._basis.encode(self._basis.decode(enlarged, coarser), level, self._codes)
                    pyramid[level] = enlarged
            finest = by_level.get(self._levels[0])
            yield Future(
                last, number, pyramid, moves, *((finest.forward_flow, finest.splatted_flow) if finest else (None, None))
            )

    def _guided(
        self, levels: Mapping[int, Extrapolation], objects: ObjectForecast, last: Observation, steps: Sequence[float]
    ) -> Iterator[tuple[dict[int, Prediction], Moves | None]]:
        """The finest level has a say in each object's move, and the moves then lead every level's splat."""
        found, finest = self.detect(last), min(levels)
        guide = Guide(found, self._cell(last))
        for step in steps:
            flows = {at: own.forward_flow(step) for at, own in levels.items()}
            moves = objects.moves(self.flow_field(flows[finest], last, step, finest).moves(found))
            led = {at: guide.redirected(flow, moves, 2 ** (at - self._levels[0])) for at, flow in flows.items()}
            yield {at: levels[at].splat(flow) for at, flow in led.items()}, moves

    def cell_moves(self, past: Sequence[Observation], steps: Sequence[float], motions: Sequence[Motion]) -> list[Moves]:
        """Of the last frame's objects, by the finest level's flow alone."""
        at, last = self._levels[0], past[-1]
        flow = self._models[at].extrapolate([x.pyramid[at] for x in past], [x.flows[at] for x in motions]).forward_flow
        return [self.flow_field(flow(step), last, step).moves(self.detect(last)) for step in steps]

    def detect(self, seen: Observation) -> Instances:
        if seen.found is None:
            seen.found = self._head(seen.pyramid, seen.size, seen.source_size)
        return seen.found

    def raw(self, future: Future) -> Instances:
        """The head's instances in a forecast, with its own scores."""
        return self._head(future.pyramid, future.origin.size, future.origin.source_size)

    def instances(self, future: Future, blend: bool = True) -> Instances:
        """Another head's masks share no pixel, so they are never blended."""
        fitted, size = self._calibration, future.origin.source_size
        if not fitted or future.splatted_flow is None:
            return self.raw(future)
        if not blend or self._other_head:
            return scored(alone(self.at_detections(future), future.steps, size), fitted.coefficients, size)
        candidates = blended(self.at_detections(future), self.warped(future), future.steps, size)
        return merged(candidates, fitted.blending or PRIOR, size, self._limits.detections)

    def at_detections(self, future: Future) -> list[MovedInstance]:
        return self.flow_field(future.splatted_flow, future.origin, future.steps).at_detections(self.raw(future))

    def warped(self, future: Future) -> list[MovedInstance]:
        origin = future.origin
        moves = future.moves or self.flow_field(future.forward_flow, origin, future.steps).moves(self.detect(origin))
        return moves.warped()

    def flow_field(self, cells: Tensor | None, seen: Observation, steps: float, level: int | None = None) -> FlowField:
        """A flow of the finest level or of another, in the pixels of the source."""
        assert cells is not None
        cell = self._cell(seen, level)
        return FlowField(cell * cells[0].cpu().numpy(), cell, steps)

    def _cell(self, seen: Observation, level: int | None = None) -> float:
        return 2.0 ** (level or self._levels[0]) * seen.source_size[1] / seen.size[1]

    @cached_property
    def _backbone(self) -> Backbone:
        return self.detector.backbone(hardware.fast_dtype(), self._basis)

    @cached_property
    def _head(self) -> Callable[[Pyramid, Size, Size], Instances]:
        if other := self._other_head:
            if self._codes:
                return other.instances
            encode = self.run.header.basis.encode
            return lambda pyramid, *sizes: other.instances(
                {at: encode(x, at, other.codes) for at, x in pyramid.items()}, *sizes
            )
        return self.detector.head(hardware.fast_dtype(), self._basis, self._codes, self._limits)


def digest(run: Run, head: PathLike | None) -> str:
    """A hash that changes with anything that a run's forecasts depend on."""
    other = head and weight_files.digest({name: x.cpu() for name, x in _other_head(run, head).state_dict().items()})
    model = run.digest(), run.spec.source_digest(), ScoreCalibration.fitted(run)
    return sha256(str((version("f2f"), model, run.sampling, run.header.manifest, other)))


def _unmeasured(item: Instance) -> Instance:
    return replace(item, score=_UNMEASURED_CERTAINTY * item.score, certainty=_UNMEASURED_CERTAINTY * item.certainty)


def _other_head(run: Run, file: PathLike) -> BoxlessHead:
    from f2f.heads.files import load_head

    return load_head(local_path(file), run.header.manifest)
