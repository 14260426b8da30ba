"""A detector from pixels to instances."""

import numpy as np
import torch

from f2f.pipeline.detector.backbone import Backbone
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.sources.source import network_size, resized


class Detector:
    def __init__(self, weights: Weights, max_size: int, dtype: torch.dtype) -> None:
        self._backbone, self._head, self._max_size = Backbone(weights, dtype), Head(weights, dtype), max_size

    def __call__(self, *frames: np.ndarray) -> Instances:
        """Instances at the frames' size, from as many frames as the architecture stacks."""
        source_size = frames[0].shape[0], frames[0].shape[1]
        size = network_size(source_size, self._max_size)
        stacked = np.concatenate([resized(frame, size) for frame in frames], 2)
        return self._head(self._backbone(stacked), size, source_size)
