"""What an evaluation worker does: score every method on a part of one clip."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from f2f.evaluation import truth
from f2f.pipeline.detector.scoring import Matches
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.pipeline.sources.source import Pick, Source, Timeline
from f2f.prediction.forecaster import Forecaster
from f2f.prediction.methods import METHODS, Frame, Networks
from f2f.storage.layout import INPUT_FRAMES

Scored = list[tuple[str, str, dict[str, Matches]]]
"""For each window: its horizon, the method, and the matches by class."""


@dataclass(frozen=True)
class Part:
    """Consecutive frames of a clip. Those from position `first_scored` on are scored; the rest lead up to them."""

    source: Source
    source_size: tuple[int, int]
    picks: Sequence[Pick]
    first_scored: int
    labels: Path | None


def inspect(source: Source) -> tuple[str, Timeline]:
    return source.content(), source.scan()


def score_part(run: str, occasion: str, part: Part, methods: Sequence[str], horizons: Mapping[str, int]) -> Scored:
    networks = _networks(run, occasion)
    recent: deque[Frame] = deque(maxlen=INPUT_FRAMES + max(horizons.values()))
    scored = []
    for position, pixels in enumerate(prefetched(part.source.read(part.picks, part.source_size))):
        future = Frame(part.picks[position].frame, pixels)
        recent.append(future)
        if position < part.first_scored:
            continue
        if part.labels:
            truths = truth.from_labels(part.labels, part.source_size)
        else:
            truths = truth.from_detector(future.once(networks.detect))
        for horizon, steps in horizons.items():
            past = list(recent)[-steps - INPUT_FRAMES : -steps]
            for name in methods if len(past) == INPUT_FRAMES else ():
                scored.append(
                    (horizon, name, truth.match_by_class(METHODS[name](networks, past, steps, future), truths))
                )
    return scored


@lru_cache(1)
def _networks(run: str, occasion: str) -> Networks:
    """Loaded once an evaluation. `occasion` differs between evaluations, as the run may have trained on since."""
    return Networks(Forecaster.load(run))
