"""A detector from pixels to instances."""

import numpy as np
import torch

from f2f.pipeline.detector.backbone import Backbone
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.sources.sizes import network_input, size_of
from f2f.storage.records import Sampling


class Detector:
    def __init__(self, weights: Weights, sampling: Sampling, dtype: torch.dtype) -> None:
        self._backbone, self._head, self._sampling = Backbone(weights, dtype), Head(weights, dtype), sampling

    def __call__(self, *frames: np.ndarray) -> Instances:
        """Instances at the frames' size, from as many frames as the architecture stacks."""
        stacked = np.concatenate([network_input(frame, self._sampling) for frame in frames], 2)
        return self._head(self._backbone(stacked), size_of(stacked), size_of(frames[0]))
