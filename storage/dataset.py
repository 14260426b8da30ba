"""A store as a PyTorch dataset, for users who train their own models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import Dataset

from f2f.core.windows import Windows

if TYPE_CHECKING:
    from f2f.storage.store import FeatureStore


class WindowDataset(Dataset[dict[str, Any]]):
    """See `FeatureStore.windows`."""

    def __init__(self, store: FeatureStore, length: int, levels: Sequence[int], codes: int | None) -> None:
        self._store, self._windows, self._levels, self._codes = store, Windows(store.shots(), length), levels, codes

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip, start, stop = window = self._windows[index]
        item: dict[str, Any] = {"clip": clip, "frames": torch.tensor(self._store.record(clip).frames[start:stop])}
        return item | {f"p{level}": self._store.window(window, level, self._codes) for level in self._levels}
