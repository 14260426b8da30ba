"""Which frames a calibration looks at."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from f2f.pipeline.runtime import hardware
from f2f.pipeline.sources.source import Pick, Source, Timeline, resized

_PIXELS = 640 * 400
"""Larger frames are cropped to this, unscaled, so that a calibration sees many scenes in bounded time."""
_MOST_FRAMES = 96


def choose(timelines: Sequence[Timeline]) -> dict[int, list[Pick]]:
    """By position in `timelines`, frames spread over the clips and through each. Long clips get somewhat more."""
    affordable = 96 if torch.cuda.is_available() else 40 if hardware.fast_dtype() == torch.bfloat16 else 24
    pixels = np.mean([min(math.prod(timeline.size), _PIXELS) for timeline in timelines])
    count = min(round(affordable * _PIXELS / pixels), _MOST_FRAMES)
    edges = np.cumsum([0, *(math.sqrt(len(timeline.picks)) for timeline in timelines)])
    chosen: dict[int, set[Pick]] = defaultdict(set)
    for spot in np.interp((np.arange(count) + 0.5) / count * edges[-1], edges, np.arange(len(edges))):
        picks = timelines[int(spot)].picks
        chosen[int(spot)].add(picks[int(spot % 1 * len(picks))])
    return {clip: sorted(picks) for clip, picks in chosen.items()}


def read(source: Source, timeline: Timeline, picks: Sequence[Pick], seed: int) -> list[np.ndarray]:
    """The chosen frames at the backbone's size, cropped where they are large."""
    random = np.random.default_rng(seed)
    scale = min(math.sqrt(_PIXELS / math.prod(timeline.size)), 1)
    crops = []
    for run in [[pick] for pick in picks] if timeline.random_access else [picks]:
        for frame in source.read(run, timeline.source_size):
            # Objects gather around the middle of a frame, so crops do.
            starts = [round(random.beta(3, 3) * side * (1 - scale)) for side in timeline.size]
            window = tuple(slice(start, start + round(side * scale)) for start, side in zip(starts, timeline.size))
            crops.append(resized(frame, timeline.size)[window].copy())
    return crops
