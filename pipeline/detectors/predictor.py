"""A detector from pixels to instances."""

import numpy as np
import torch

from f2f.core.instances import Instances
from f2f.pipeline.detectors.base import Detector
from f2f.pipeline.sources.sizes import network_input, size_of
from f2f.storage.records import Sampling


class Predictor:
    def __init__(self, detector: Detector, sampling: Sampling, dtype: torch.dtype) -> None:
        self._backbone, self._head, self._sampling = detector.backbone(dtype), detector.head(dtype), sampling

    def __call__(self, *frames: np.ndarray) -> Instances:
        """Instances at the frames' size, from as many frames as the detector stacks."""
        stacked = np.concatenate([network_input(frame, self._sampling) for frame in frames], 2)
        return self._head(self._backbone(stacked), size_of(stacked), size_of(frames[0]))
