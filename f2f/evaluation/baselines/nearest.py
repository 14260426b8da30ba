"""The training frame whose coarsest level is nearest the last one seen, and what came after it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.errors import F2FError
from f2f.core.instances import Instances
from f2f.core.windows import Windows
from f2f.inference.forecaster import Forecaster, Observation
from f2f.storage.store import FeatureStore
from f2f.trainer.run import Run

_GRID = (8, 16)
"""The level is pooled to this, so that frames of any size compare and hours of them fit in memory."""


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
        self._level = forecaster.run.shape.coarsest
        self._frames = Windows(self._store.shots(sorted(forecaster.run.record.clips)), 1)
        self._frames_left = torch.tensor([self._frames.onwards(at).length - 1 for at in range(len(self._frames))])
        pyramids = (forecaster.read(self._store, clip, at, [self._level]) for clip, at, _ in self._frames)
        self._keys = torch.cat([_key(pyramid[self._level]) for pyramid in pyramids])

    def __call__(self, last: Observation, steps: int) -> Instances:
        distances = torch.cdist(_key(last.pyramid[self._level]), self._keys)[0]
        distances = distances.masked_fill(self._frames_left < steps, torch.inf)
        if distances.isinf().all():
            return Instances(last.source_size, ())
        clip, position, _ = self._frames[int(distances.argmin())]
        pyramid = self._forecaster.read(self._store, clip, position + steps)
        return self._forecaster.detect(Observation(pyramid, self._store.record(clip).size, last.source_size))


def _key(planes: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(planes, _GRID).flatten(1).cpu()
