"""Which frames a calibration looks at."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from f2f.pipeline.sources.sizes import network_input
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import FrameRef, Timeline

_PIXELS, _FEWEST_FRAMES, _MOST_FRAMES = 10_000_000, 24, 240
_GPU_FACTOR = 4


def choose(timelines: Sequence[Timeline]) -> dict[int, list[FrameRef]]:
    """By position in `timelines`, frames spread over the clips and through each. Long clips get somewhat more."""
    pixels = np.mean([math.prod(timeline.size) for timeline in timelines])
    factor = _GPU_FACTOR if torch.cuda.is_available() else 1
    count = min(factor * max(round(_PIXELS / pixels), _FEWEST_FRAMES), _MOST_FRAMES)
    edges = np.cumsum([0, *(math.sqrt(len(timeline.refs)) for timeline in timelines)])
    chosen: dict[int, set[FrameRef]] = defaultdict(set)
    for spot in np.interp((np.arange(count) + 0.5) / count * edges[-1], edges, np.arange(len(edges))):
        refs = timelines[int(spot)].refs
        chosen[int(spot)].add(refs[int(spot % 1 * len(refs))])
    return {clip: sorted(refs) for clip, refs in chosen.items()}


def read(source: Source, timeline: Timeline, refs: Sequence[FrameRef]) -> list[np.ndarray]:
    """As uint8. They are whole, since a crop would hide the large objects."""
    return [frame.round().astype(np.uint8) for frame in frames(source, timeline, refs)]


def frames(source: Source, timeline: Timeline, refs: Sequence[FrameRef]) -> Iterator[np.ndarray]:
    """Frames that lie far apart, as the backbone takes them."""
    for run in [[ref] for ref in refs] if timeline.random_access else [refs]:
        yield from (network_input(frame, source.sampling) for frame in source.read(run, timeline))
