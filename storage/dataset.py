"""A store as a PyTorch dataset, for users who train their own models."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import Dataset

if TYPE_CHECKING:
    from f2f.storage.store import FeatureStore


class Windows(Dataset[dict[str, Any]]):
    """See `FeatureStore.windows`."""

    def __init__(self, store: FeatureStore, length: int, levels: Sequence[int], codes: int | None) -> None:
        self._store, self._length, self._levels, self._codes = store, length, levels, codes
        self._shots = [(clip, shot) for clip in store.clips for shot in store.record(clip).shots]
        self._firsts = list(accumulate((max(len(shot) - length + 1, 0) for _, shot in self._shots), initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        number = bisect_right(self._firsts, index) - 1
        store, (clip, shot) = self._store, self._shots[number]
        start = shot[index - self._firsts[number]]
        stop = start + self._length
        item: dict[str, Any] = {"clip": clip, "frames": torch.tensor(store.record(clip).frames[start:stop])}
        for level in self._levels:
            window = (clip, level, start, stop)
            item[f"p{level}"] = store.codes(*window, self._codes) if self._codes else store.features(*window)
        return item
