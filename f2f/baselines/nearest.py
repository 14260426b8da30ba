"""The training frame whose P5 is nearest the last one seen, and what came after it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.pipeline.detector.instances import Instances
from f2f.prediction.forecaster import Forecaster, Observation
from f2f.storage.errors import F2FError
from f2f.storage.layout import LEVELS
from f2f.storage.store import FeatureStore
from f2f.trainer.run import Run

_GRID = (8, 16)
"""P5 is pooled to this, so that frames of any size compare and hours of them fit in memory."""


def store_of(run: Run) -> FeatureStore:
    remedy = f"If it has moved, tell the run with `f2f train STORE --run {run.files.location}`."
    try:
        store = FeatureStore.open(run.record.store)
    except F2FError as error:
        raise F2FError(f"The method nearest searches the run's store. {error} {remedy}") from error
    if store.manifest.basis != run.header.manifest.basis or run.record.clips.keys() - set(store.clips):
        raise F2FError(f"{run.record.store} is no longer the store that the run was trained on. {remedy}")
    return store


class Nearest:
    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster, self._store = forecaster, store_of(forecaster.run)
        shots = [
            (clip, shot) for clip in sorted(forecaster.run.record.clips) for shot in self._store.record(clip).shots
        ]
        self._frames = [(clip, at) for clip, shot in shots for at in shot]
        self._frames_left = torch.tensor([shot[-1] - at for _, shot in shots for at in shot])
        self._keys = torch.cat([_key(forecaster.read(self._store, *frame, LEVELS[-1:])) for frame in self._frames])

    def __call__(self, last: Observation, steps: int) -> Instances:
        distances = torch.cdist(_key(last.pyramid), self._keys)[0].masked_fill(self._frames_left < steps, torch.inf)
        if distances.isinf().all():
            return Instances(last.source_size, ())
        clip, position = self._frames[int(distances.argmin())]
        pyramid = self._forecaster.read(self._store, clip, position + steps)
        return self._forecaster.detect(Observation(pyramid, self._store.record(clip).size, last.source_size))


def _key(pyramid: dict[int, Tensor]) -> Tensor:
    return F.adaptive_avg_pool2d(pyramid[LEVELS[-1]], _GRID).flatten(1).cpu()
