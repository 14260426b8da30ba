"""Random windows of video for the baselines that learn, at the size that the detector sees."""

import json
import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

import numpy as np

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.instances import Instances
from f2f.core.records import sha256
from f2f.core.resume import ResumeLog
from f2f.core.windows import INPUT_FRAMES, FrameRange, Windows
from f2f.labels.base import Labels, read_sized
from f2f.labels.targets import FrameSequence
from f2f.pipeline.detectors.base import Detector
from f2f.pipeline.detectors.predictor import Predictor
from f2f.pipeline.sources.cuts import LOOKBACK, CutDetector
from f2f.pipeline.sources.sizes import resized
from f2f.pipeline.sources.timeline import FrameRef
from f2f.storage.records import Sampling

_CACHED_PIXELS = 300_000_000
_MOST_DRAWS = 1000

Place = tuple[str, int]
"""A sequence's key, and a position in it."""


class VideoDataset:
    """Frames are decoded when drawn. The detector's masks on one are made once, and kept in `log`."""

    def __init__(
        self, detector: Detector, sampling: Sampling, sequences: Sequence[FrameSequence], log: ResumeLog
    ) -> None:
        self._detector, self._sampling, self._log = detector, sampling, log
        self._sequences = {f"{own.source.path} {own.number}": own for own in sequences}
        largest = max(math.prod(own.timeline.size) for own in sequences)
        self.frame = lru_cache(_CACHED_PIXELS // largest)(self._frame)
        self._starts_shot = cache(self._is_after_cut)

    @cached_property
    def digest(self) -> str:
        sequences = self._sequences.values()
        labels = [[file and file.identity() for file in own.targets.values()] for own in sequences]
        frames = str([(own.content, own.refs) for own in sequences])
        return sha256(frames.replace(FrameRef.__name__, "Pick") + str(labels))  # as runs of format 3 hold it

    def windows(self, steps: int, *, targets: bool) -> Windows:
        """Of four frames and `steps` more. With `targets`, only those that end in a frame to be forecast."""
        length, ranges = INPUT_FRAMES + steps, []
        for key, own in self._sequences.items():
            ending = [FrameRange(key, max(end + 1 - length, 0), end + 1) for end in own.targets]
            ranges += ending if targets else [FrameRange(key, 0, len(own.refs))]
        if not (windows := Windows(ranges, length)):
            raise F2FError(f"No clip has {length} frames a step apart to learn from. Use longer clips.")
        return windows

    def drawn(self, windows: Windows, random: np.random.Generator) -> list[Place]:
        """The frames of a random window that spans no scene cut."""
        for _ in range(_MOST_DRAWS):
            key, start, stop = windows[int(random.integers(len(windows)))]
            places = [(key, position) for position in range(start, stop)]
            if not any(map(self._starts_shot, places[1:])):
                return places
        raise F2FError(f"Hardly a shot has {windows.length} frames a step apart to learn from. Use longer shots.")

    def detections(self, place: Place) -> Instances:
        sequence = self._sequences[place[0]]
        if (key := f"{sequence.content} {sequence.refs[place[1]].frame}") not in self._log:
            self._log[key] = json.dumps(self._predictor(self.frame(place)).only_present().to_json()).encode()
        return Instances.from_json(json.loads(self._log[key]))

    def labels(self, place: Place) -> Labels:
        sequence = self._sequences[place[0]]
        if not (file := sequence.targets[place[1]]):
            return Labels.from_detections(self.detections(place))
        return read_sized(file, sequence.timeline.source_size, sequence.source.path).scaled(sequence.timeline.size)

    def _is_after_cut(self, place: Place) -> bool:
        cuts, (sequence, last) = CutDetector(), place
        own = self._sequences[sequence]
        after_gap = own.timeline.after_gaps(own.refs[last - 1 : last + 1])[1]
        verdicts = [cuts.starts_shot(self.frame((sequence, at))) for at in range(max(last - LOOKBACK, 0), last + 1)]
        return after_gap or verdicts[-1]

    def _frame(self, place: Place) -> np.ndarray:
        sequence = self._sequences[place[0]]
        try:
            (pixels,) = sequence.source.read([sequence.refs[place[1]]], sequence.timeline)
        except F2FError as error:
            raise F2FError(f"{sequence.source.path}: {error}") from error
        return resized(pixels, sequence.timeline.size)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._detector, self._sampling, hardware.fast_dtype())
