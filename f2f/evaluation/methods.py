"""Ways to say where objects will be. All have one interface, so nothing that uses one asks which it has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from f2f.baselines import flow
from f2f.baselines.driver import baseline_file
from f2f.baselines.nearest import Nearest, store_of
from f2f.baselines.painters import LabelPainter, Painter
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import load_weights
from f2f.pipeline.detector.whole import Detector
from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.sizes import network_size, resized
from f2f.prediction.forecaster import HORIZONS, Forecaster, Observation, digest
from f2f.storage.errors import F2FError
from f2f.storage.layout import LEVELS
from f2f.storage.records import sha256
from f2f.trainer.run import Run

T = TypeVar("T")
_HORIZON_OF = {steps: name for name, steps in HORIZONS.items()}


@dataclass(eq=False)
class Frame:
    """A frame of a clip. What is computed from it is computed once, however many windows it is in."""

    pixels: np.ndarray
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


@dataclass(frozen=True)
class Question:
    """What lies `steps` steps after the four frames `past`? Only the oracle may look at `future`."""

    past: Sequence[Frame]
    steps: int
    future: Frame


class Toolkit:
    """The networks that methods draw on, each loaded when first needed."""

    def __init__(self, run: Run, head: Path | None) -> None:
        self.run, self.forecaster, self._other_head = run, Forecaster(run, head=head), bool(head)
        self.sampling, self.classes = self.forecaster.sampling, self.forecaster.weights.architecture.classes
        self.models = cache(self.forecaster.models)
        self.detector = cache(self._trained_detector)
        self.s2s = cache(lambda name: LabelPainter(len(self.classes)).loaded(baseline_file(run, name)))

    def detections(self, frame: Frame) -> Instances:
        """The detector on a real frame: uncompressed and in float32, so the same on any hardware."""
        return frame.once("detections", lambda: self._detector(frame.pixels))

    def seen(self, frame: Frame) -> Instances:
        """The instances of a real frame, by the head that is being evaluated."""
        if self._other_head:
            return self.forecaster.detect(self.observation(frame))
        return self.detections(frame)

    def observation(self, frame: Frame) -> Observation:
        return frame.once("observation", lambda: self.forecaster.observe(frame.pixels))

    def velocities(self, frame: Frame, before: Frame) -> np.ndarray:
        return frame.once("velocities", lambda: flow.velocities(frame.pixels, before.pixels))

    def _trained_detector(self, name: str, frames: int = 1) -> Detector:
        return Detector(load_weights(baseline_file(self.run, name), frames), self.sampling, hardware.fast_dtype())

    @cached_property
    def nearest(self) -> Nearest:
        return Nearest(self.forecaster)

    @cached_property
    def x2x(self) -> Painter:
        return Painter().loaded(baseline_file(self.run, "x2x"))

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self.forecaster.weights, self.sampling, torch.float32)


def _f2f(
    kit: Toolkit,
    asked: Question,
    finest: int = LEVELS[0],
    finetuned: bool = True,
    shared: int | None = None,
    tuned: bool = True,
    blend: bool = True,
) -> Instances:
    forecaster, past = kit.forecaster, [kit.observation(frame) for frame in asked.past]
    links = [
        frame.once("links", partial(forecaster.link, new, old))
        for frame, (old, new) in zip(asked.past[1:], pairwise(past))
    ]
    models = {level: model for level, model in kit.models(finetuned, shared, tuned).items() if level >= finest}
    (future,) = forecaster.rollout(past, [asked.steps], links, models)
    return forecaster.instances(future, blend) if tuned else forecaster.raw(future)


def _by_flow(kit: Toolkit, asked: Question, move: Callable[[Instances, np.ndarray, int], Instances]) -> Instances:
    return move(kit.seen(asked.past[-1]), kit.velocities(asked.past[-1], asked.past[-2]), asked.steps)


def _h2f(kit: Toolkit, asked: Question) -> Instances:
    return kit.detector(f"h2f-{_HORIZON_OF[asked.steps]}", len(asked.past))(*(frame.pixels for frame in asked.past))


def _s2s(kit: Toolkit, asked: Question, name: str) -> Instances:
    return kit.s2s(name).instances([kit.detections(frame) for frame in asked.past], asked.steps, kit.classes)


def _x2x(kit: Toolkit, asked: Question, tuned: bool) -> Instances:
    def painted() -> Frame:
        source_size = asked.past[0].pixels.shape[0], asked.past[0].pixels.shape[1]
        past = [resized(frame.pixels, network_size(source_size, kit.sampling)) for frame in asked.past]
        return Frame(resized(kit.x2x.picture(past, asked.steps), source_size))

    frame = asked.past[-1].once(("x2x", asked.steps), painted)
    return kit.detector("x2x-tuned")(frame.pixels) if tuned else kit.detections(frame)


METHODS: dict[str, Callable[[Toolkit, Question], Instances]] = {
    "oracle": lambda kit, asked: kit.seen(asked.future),
    "copy": lambda kit, asked: kit.seen(asked.past[-1]),
    "shift": partial(_by_flow, move=flow.shift),
    "warp": partial(_by_flow, move=partial(flow.warp, cleaning="opened")),
    "warp-closed": partial(_by_flow, move=partial(flow.warp, cleaning="closed")),
    "warp-raw": partial(_by_flow, move=partial(flow.warp, cleaning="raw")),
    "nearest": lambda kit, asked: kit.nearest(kit.observation(asked.past[-1]), asked.steps),
    "h2f": _h2f,
    "s2s": partial(_s2s, name="s2s"),
    "s2s-single": partial(_s2s, name="s2s-single"),
    "x2x": partial(_x2x, tuned=False),
    "x2x-tuned": partial(_x2x, tuned=True),
    "f2f": _f2f,
    "f2f-single": partial(_f2f, finetuned=False),
    "f2f-unblended": partial(_f2f, blend=False),
    "f2f-untuned": partial(_f2f, tuned=False),
    "f2f-shared": partial(_f2f, shared=5),
    "f2f-p3-p5": partial(_f2f, finest=3),
    "f2f-p4-p5": partial(_f2f, finest=4),
    "f2f-p5": partial(_f2f, finest=5),
}


def prepared(run: Run, methods: Sequence[str], horizons: Mapping[str, int], head: Path | None) -> str:
    """Check that the run has what the methods need. Returns a hash that changes when any of it does."""
    if unknown := [name for name in methods if name not in METHODS]:
        raise F2FError(f"There is no method {unknown[0]!r}. The methods are {', '.join(METHODS)}.")
    forecasts, files = digest(run, head), list[Path]()
    for method in methods:
        kind = method.partition("-")[0]
        names = {"h2f": [f"h2f-{name}" for name in horizons], "s2s": [method], "x2x": ["x2x", method]}.get(kind, [])
        files += [baseline_file(run, name) for name in names]
        if missing := next((path for path in files if not path.exists()), None):
            options = f" --horizons {','.join(horizons)}" if kind == "h2f" else ""
            command = f"f2f baseline train {kind} VIDEOS --run {run.files.location}{options}"
            raise F2FError(f"{missing} is missing. Make it with `{command}`.")
    if "nearest" in methods:
        store_of(run)
    single = run.digest(finetuned=False) if "f2f-single" in methods else None
    hashes = [sha256(path.read_bytes()) for path in files]
    return sha256(str((forecasts, single, hashes, methods, horizons)))
