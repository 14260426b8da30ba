"""Scored parts on disk. They let an evaluation resume, and keep all but one method's rows out of memory."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from f2f.core.resume import ResumeLog
from f2f.labels.targets import FrameSequence

_BLOCK_STEPS = 8
"""Neighbouring windows share frames, so they are resampled together."""


@dataclass(frozen=True)
class Parts:
    log: ResumeLog
    listed: Sequence[tuple[str, FrameSequence]]
    """Each with a hash of everything that its scores depend on."""

    def blocks(self, horizon: str) -> np.ndarray:
        """For each window, the number of its stretch of its clip."""
        numbers: dict[object, int] = {}
        ranges = (
            (part.source.path, frame // (_BLOCK_STEPS * part.timeline.step))
            for part, (frames,) in self._arrays(f"{horizon}/frames")
            for frame in frames
        )
        return np.array([numbers.setdefault(span, len(numbers)) for span in ranges], int)

    def across_cuts(self, horizon: str) -> int:
        """How many windows were left out for a scene cut."""
        return sum(len(frames) for _, (frames,) in self._arrays(f"{horizon}/across_cuts"))

    def rows(self, horizon: str, method: str) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, and the windows that they point into."""
        predictions, windows, first = [], [], 0
        for _, (own, scored) in self._arrays(f"{horizon}/{method}/predictions", f"{horizon}/{method}/windows"):
            own["window"] += first
            first += len(scored)
            predictions.append(own)
            windows.append(scored)
        return np.concatenate(predictions), np.concatenate(windows)

    def cases(self, horizon: str, kind: str) -> Iterator[tuple[FrameSequence, dict[str, Any]]]:
        """Each part's `example` or `worst` window."""
        for part, (text,) in self._arrays("cases"):
            if case := json.loads(text.tobytes()).get(horizon):
                yield part, case[kind]

    def tracks(self, horizon: str, method: str) -> Iterator[tuple[FrameSequence, list[dict[str, Any]]]]:
        """Each part's windows, for linking. There are none unless all the true objects have ids."""
        name = f"{horizon}/{method}/tracks"
        if sum(1 for _ in self._arrays(name)) == sum(1 for _ in self._arrays(f"{horizon}/frames")):
            yield from ((part, json.loads(text.tobytes())) for part, (text,) in self._arrays(name))

    def _arrays(self, *names: str) -> Iterator[tuple[FrameSequence, list[np.ndarray]]]:
        for key, part in self.listed:
            with np.load(io.BytesIO(self.log[key])) as archive:
                if names[0] in archive:
                    yield part, [archive[name] for name in names]
