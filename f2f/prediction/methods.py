"""Ways to say where objects will be. All have one interface, so nothing that uses one asks which it has."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from f2f.pipeline.detector.backbone import Backbone
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.sources.source import network_size, resized
from f2f.prediction.forecaster import Forecaster

T = TypeVar("T")


class Frame:
    """A frame of a clip. What is computed from it is computed once, however many windows it is in."""

    def __init__(self, index: int, pixels: np.ndarray) -> None:
        self.index, self.pixels = index, pixels
        self._results: dict[object, Any] = {}

    def once(self, function: Callable[[np.ndarray], T]) -> T:
        if function not in self._results:
            self._results[function] = function(self.pixels)
        return self._results[function]


class Networks:
    """What the methods draw on."""

    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster = forecaster

    def detect(self, pixels: np.ndarray) -> Instances:
        """The detector on a real frame: uncompressed and in float32, so the same on any hardware."""
        backbone, head = self._detector
        source_size = pixels.shape[0], pixels.shape[1]
        size = network_size(source_size, self.forecaster.sampling.max_size)
        return head(backbone(resized(pixels, size)), size, source_size)

    @cached_property
    def _detector(self) -> tuple[Backbone, Head]:
        return Backbone(self.forecaster.weights, torch.float32), Head(self.forecaster.weights)


Method = Callable[[Networks, Sequence[Frame], int, Frame | None], Instances]
"""From the last four frames to the instances some steps later. Only the oracle may look at that future frame."""


def forecast(networks: Networks, past: Sequence[Frame], steps: int, future: Frame | None = None) -> Instances:
    forecaster = networks.forecaster
    (last,) = deque(forecaster.rollout([frame.once(forecaster.observe) for frame in past], steps), maxlen=1)
    return forecaster.instances(last)


def copy(networks: Networks, past: Sequence[Frame], steps: int, future: Frame | None = None) -> Instances:
    return past[-1].once(networks.detect)


def oracle(networks: Networks, past: Sequence[Frame], steps: int, future: Frame | None = None) -> Instances:
    assert future
    return future.once(networks.detect)


METHODS: dict[str, Method] = {"f2f": forecast, "copy": copy, "oracle": oracle}
