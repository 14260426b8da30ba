"""Random windows of video for the baselines that learn, at the size that the detector sees."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

import numpy as np

from f2f.labels import rle
from f2f.labels.base import Labels, read_sized
from f2f.labels.windows import Chain
from f2f.pipeline.detector.instances import Instances
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.detector.whole import Detector
from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.cuts import LOOKBACK, CutDetector
from f2f.pipeline.sources.sizes import resized
from f2f.storage.errors import F2FError
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import parse, sha256
from f2f.trainer.run import Run

_CACHED_PIXELS = 300_000_000
_MOST_DRAWS = 1000

Place = tuple[int, int]
"""A chain's number, and a position in it."""


class Footage:
    """Frames are decoded when drawn. The detector's masks on one are made once, and kept in the run."""

    def __init__(self, run: Run, weights: Weights, chains: Sequence[Chain]) -> None:
        self._run, self._weights, self._chains = run, weights, chains
        largest = max(chain.timeline.size[0] * chain.timeline.size[1] for chain in chains)
        self.frame = lru_cache(_CACHED_PIXELS // largest)(self._frame)
        self._starts_shot = cache(self._is_after_cut)

    @cached_property
    def digest(self) -> str:
        labels = [[file and file.identity() for file in chain.targets.values()] for chain in self._chains]
        return sha256(str([(chain.content, chain.picks) for chain in self._chains]) + str(labels))

    def ends(self, steps: int, *, targets: bool) -> list[Place]:
        """The frames that lie `steps` steps after four others. With `targets`, only those that are to be forecast."""
        places = [
            (number, position)
            for number, chain in enumerate(self._chains)
            for position in (chain.targets if targets else range(len(chain.picks)))
            if position >= INPUT_FRAMES - 1 + steps
        ]
        if not places:
            raise F2FError(f"No clip has {INPUT_FRAMES + steps} frames a step apart to learn from. Use longer clips.")
        return places

    def drawn(self, ends: Sequence[Place], steps: int, random: np.random.Generator) -> list[Place]:
        """The frames of a random window that spans no scene cut."""
        for _ in range(_MOST_DRAWS):
            chain, end = ends[int(random.integers(len(ends)))]
            window = [(chain, position) for position in range(end + 1 - INPUT_FRAMES - steps, end + 1)]
            if not any(map(self._starts_shot, window[1:])):
                return window
        raise F2FError(f"Hardly a shot has {INPUT_FRAMES + steps} frames a step apart to learn from. Use longer shots.")

    def detections(self, place: Place) -> Instances:
        chain = self._chains[place[0]]
        key = f"baselines/masks/{chain.content}/{chain.picks[place[1]].frame}.json"
        if (data := self._run.files.read(key)) is None:
            self._run.files.write(key, data := json.dumps(rle.dump(self._detector(self.frame(place)))).encode())
        return rle.load(parse(data, f"{self._run.files.location}/{key}"))

    def labels(self, place: Place) -> Labels:
        chain = self._chains[place[0]]
        if not (file := chain.targets[place[1]]):
            return Labels.from_detections(self.detections(place))
        return read_sized(file, chain.timeline.source_size, chain.source.path).scaled(chain.timeline.size)

    def _is_after_cut(self, place: Place) -> bool:
        cuts, (chain, last) = CutDetector(), place
        own = self._chains[chain]
        after_gap = own.timeline.after_gaps(own.picks[last - 1 : last + 1])[1]
        verdicts = [cuts.starts_shot(self.frame((chain, at))) for at in range(max(last - LOOKBACK, 0), last + 1)]
        return after_gap or verdicts[-1]

    def _frame(self, place: Place) -> np.ndarray:
        chain = self._chains[place[0]]
        try:
            (pixels,) = chain.source.read([chain.picks[place[1]]], chain.timeline)
        except F2FError as error:
            raise F2FError(f"{chain.source.path}: {error}") from error
        return resized(pixels, chain.timeline.size)

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self._weights, self._run.header.manifest.sampling, hardware.fast_dtype())
