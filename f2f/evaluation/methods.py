"""Ways to say where objects will be. All have one interface, so nothing that uses one asks which it has."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.files import file_sha256
from f2f.core.instances import Instances
from f2f.core.records import sha256
from f2f.evaluation.baselines import flow
from f2f.evaluation.baselines.nearest import Nearest, store_of
from f2f.evaluation.baselines.next_frame import NextFramePredictor, NextLabelPredictor
from f2f.evaluation.baselines.training import baseline_file
from f2f.inference.forecaster import HORIZONS, Forecaster, Motion, Observation, digest
from f2f.inference.objects.extrapolation import extended
from f2f.inference.objects.tracks import Links, Tracks
from f2f.pipeline.detectors.predictor import Predictor
from f2f.pipeline.sources.sizes import network_size, resized
from f2f.trainer.run import Run

_HORIZON_OF = {steps: name for name, steps in HORIZONS.items()}


@dataclass(eq=False)
class Frame:
    """A frame of a clip. What is computed from it is computed once, however many windows it is in."""

    pixels: np.ndarray
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def observed_by(self, forecaster: Forecaster) -> Observation:
        return self.once(("observation", forecaster.run.codes), lambda: forecaster.observe(self.pixels))


@dataclass(frozen=True)
class Sample:
    """What lies `steps` steps after the four frames `past`? Only the oracle may look at `future`."""

    past: Sequence[Frame]
    steps: int
    future: Frame


class ModelCache:
    """The networks that methods draw on, each loaded when first needed."""

    def __init__(self, run: Run, head: Path | None) -> None:
        self.run, self.forecaster, self._other_head = run, Forecaster(run, head=head), head
        self.sampling, self.classes = self.forecaster.sampling, self.forecaster.detector.classes
        self.levels = cache(self.forecaster.models)
        self.detector = cache(self._trained_detector)
        self.s2s = cache(lambda name: NextLabelPredictor(len(self.classes)).loaded(baseline_file(run, name)))

    def detections(self, frame: Frame) -> Instances:
        """The detector on a real frame: uncompressed and in float32, so the same on any hardware."""
        return frame.once("detections", lambda: self._detector(frame.pixels))

    def seen(self, frame: Frame) -> Instances:
        """The instances of a real frame, by the head that is being evaluated."""
        if self._other_head:
            return self.forecaster.detect(frame.observed_by(self.forecaster))
        return self.detections(frame)

    def velocities(self, frame: Frame, before: Frame) -> np.ndarray:
        return frame.once("velocities", lambda: flow.velocities(frame.pixels, before.pixels))

    def _trained_detector(self, name: str, frames: int = 1) -> Predictor:
        from f2f.pipeline.detectors.mask_rcnn import MaskRCNNDetector, load_weights

        return Predictor(
            MaskRCNNDetector(load_weights(baseline_file(self.run, name), frames)), self.sampling, hardware.fast_dtype()
        )

    @cached_property
    def untrained(self) -> Forecaster:
        return Forecaster(self.run, head=self._other_head, stage="untrained")

    @cached_property
    def nearest(self) -> Nearest:
        return Nearest(self.forecaster)

    @cached_property
    def x2x(self) -> NextFramePredictor:
        return NextFramePredictor().loaded(baseline_file(self.run, "x2x"))

    @cached_property
    def _detector(self) -> Predictor:
        return Predictor(self.forecaster.detector, self.sampling, torch.float32)


class Method(NamedTuple):
    forecast: Callable[[ModelCache, Sample], Instances]
    requires: Callable[[Run, Mapping[str, int]], object] = lambda run, horizons: None
    """Checks before any work that the run has what it needs. What it returns changes whenever that does."""


def _f2f(
    models: ModelCache,
    sample: Sample,
    finest: int = 0,
    finetuned: bool = True,
    shared: bool = False,
    calibrated: bool = True,
    blend: bool = True,
) -> Instances:
    forecaster, (past, motions) = models.forecaster, _window(models.forecaster, sample)
    by_level = models.levels(finetuned, models.run.shape.coarsest if shared else None, calibrated)
    chosen = {at: model for at, model in by_level.items() if at >= finest}
    (future,) = forecaster.rollout(past, [sample.steps], motions, chosen, None if calibrated else False)
    return forecaster.instances(future, blend) if calibrated else forecaster.raw(future)


def _untrained(models: ModelCache, sample: Sample) -> Instances:
    past, motions = _window(models.untrained, sample)
    (future,) = models.untrained.rollout(past, [sample.steps], motions)
    return models.untrained.instances(future)


def _window(forecaster: Forecaster, sample: Sample) -> tuple[list[Observation], list[Motion]]:
    """Nothing in it is learned, so forecasters of one kind share it."""
    past = [frame.observed_by(forecaster) for frame in sample.past]
    key = "motion", forecaster.run.spec.name, forecaster.run.has_object_model
    pairs = zip(sample.past[1:], pairwise(past))
    return past, [frame.once(key, partial(forecaster.motion, new, old)) for frame, (old, new) in pairs]


def _track(models: ModelCache, sample: Sample) -> Instances:
    def linked(new: Frame, old: Frame) -> Links:
        return Links.by_optical_flow(models.seen(new), models.seen(old), models.velocities(new, old))

    links = [new.once("links", partial(linked, new, old)) for old, new in pairwise(sample.past)]
    return extended(Tracks.of(links), sample.steps)


def _ablation(finest: int = 0, shared: bool = False) -> Method:
    """One level stands in for another, or lends it its weights."""

    def requires(run: Run, horizons: Mapping[str, int]) -> None:
        if not run.shape.shared or finest > run.shape.coarsest:
            raise F2FError(f"The level ablations need a pyramid like Mask R-CNN's, not {run.shape}. Leave them out.")

    return Method(partial(_f2f, finest=finest, shared=shared), requires)


def _trained(kind: str, *names: str) -> Callable[[Run, Mapping[str, int]], object]:
    """Files from `baseline train`. Without names, there is one for each horizon."""

    def requires(run: Run, horizons: Mapping[str, int]) -> list[bytes]:
        paths = [baseline_file(run, name) for name in names or (f"{kind}-{horizon}" for horizon in horizons)]
        if missing := next((path for path in paths if not path.exists()), None):
            options = "" if names else f" --horizons {','.join(horizons)}"
            command = f"f2f baseline train {kind} VIDEOS --run {run.files.location}{options}"
            raise F2FError(f"{missing} is missing. Make it with `{command}`.")
        return [file_sha256(path) for path in paths]

    return requires


def _by_flow(models: ModelCache, sample: Sample, move: Callable[[Instances, np.ndarray, int], Instances]) -> Instances:
    return move(models.seen(sample.past[-1]), models.velocities(sample.past[-1], sample.past[-2]), sample.steps)


def _h2f(models: ModelCache, sample: Sample) -> Instances:
    return models.detector(f"h2f-{_HORIZON_OF[sample.steps]}", len(sample.past))(
        *(frame.pixels for frame in sample.past)
    )


def _s2s(models: ModelCache, sample: Sample, name: str) -> Instances:
    return models.s2s(name).instances([models.detections(frame) for frame in sample.past], sample.steps, models.classes)


def _x2x(models: ModelCache, sample: Sample, tuned: bool) -> Instances:
    def predicted() -> Frame:
        source_size = sample.past[0].pixels.shape[0], sample.past[0].pixels.shape[1]
        past = [resized(frame.pixels, network_size(source_size, models.sampling)) for frame in sample.past]
        return Frame(resized(models.x2x.picture(past, sample.steps), source_size))

    frame = sample.past[-1].once(("x2x", sample.steps), predicted)
    return models.detector("x2x-tuned")(frame.pixels) if tuned else models.detections(frame)


def _nearest(models: ModelCache, sample: Sample) -> Instances:
    return models.nearest(sample.past[-1].observed_by(models.forecaster), sample.steps)


METHODS = {
    "oracle": Method(lambda models, sample: models.seen(sample.future)),
    "copy": Method(lambda models, sample: models.seen(sample.past[-1])),
    "shift": Method(partial(_by_flow, move=flow.shift)),
    "warp": Method(partial(_by_flow, move=partial(flow.warp, cleaning="opened"))),
    "warp-closed": Method(partial(_by_flow, move=partial(flow.warp, cleaning="closed"))),
    "warp-raw": Method(partial(_by_flow, move=partial(flow.warp, cleaning="raw"))),
    "track": Method(_track),
    "untrained": Method(_untrained),
    "nearest": Method(_nearest, lambda run, _: store_of(run).manifest.basis),
    "h2f": Method(_h2f, _trained("h2f")),
    "s2s": Method(partial(_s2s, name="s2s"), _trained("s2s", "s2s")),
    "s2s-single": Method(partial(_s2s, name="s2s-single"), _trained("s2s", "s2s-single")),
    "x2x": Method(partial(_x2x, tuned=False), _trained("x2x", "x2x")),
    "x2x-tuned": Method(partial(_x2x, tuned=True), _trained("x2x", "x2x", "x2x-tuned")),
    "f2f": Method(_f2f),
    "f2f-single": Method(partial(_f2f, finetuned=False), lambda run, _: run.digest(finetuned=False)),
    "f2f-unblended": Method(partial(_f2f, blend=False)),
    "f2f-untuned": Method(partial(_f2f, calibrated=False)),
    "f2f-shared": _ablation(shared=True),
    "f2f-p3-p5": _ablation(finest=3),
    "f2f-p4-p5": _ablation(finest=4),
    "f2f-p5": _ablation(finest=5),
}


def prepared(run: Run, methods: Sequence[str], horizons: Mapping[str, int], head: Path | None) -> str:
    """Check that the run has what the methods need. Returns a hash that changes when any of it does."""
    if unknown := [name for name in methods if name not in METHODS]:
        raise F2FError(f"There is no method {unknown[0]!r}. The methods are {', '.join(METHODS)}.")
    return sha256(str((digest(run, head), {name: METHODS[name].requires(run, horizons) for name in methods}, horizons)))
