"""Linking instances into tracks as Luc et al. do: the best path by the Viterbi algorithm, then the next best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from f2f.core.instances import Instance, Instances

LINKED_FRAMES = 9
"""How many frames of a video the paths are chosen over at a time."""
_LEAST_IOU = 0.05
_PATIENCE = 2
"""For how many calls a track that has lost its object waits for it."""


class Tracker:
    """Gives out track ids. It remembers one frame, so its memory does not grow."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._known: list[tuple[Instance, int]] = []  # with the number of calls that each has been missing for

    def forget(self) -> None:
        """End every track, as a scene cut does. Their ids are not used again."""
        self._known = []

    def extend(self, frames: Sequence[Instances], gaps: Sequence[float] = (), anchor: int = -1) -> list[Instances]:
        """`gaps` are the steps from the frame before to each, by default one. `frames[anchor]` is remembered next."""
        gaps = gaps or [1] * len(frames)
        layers = [[_ahead(item, gaps[0]) for item, _ in self._known], *map(list, frames)]
        scores = [
            link_scores(before if index == 0 else [_ahead(item, gaps[index]) for item in before], after)
            for index, (before, after) in enumerate(pairwise(layers))
        ]
        ids = {(0, at): item.track for at, item in enumerate(layers[0])}
        for path in best_paths(scores):
            ids |= dict.fromkeys(path, ids.get(path[0]) or next(self._ids))
        tracked = [
            Instances(
                frame.size, tuple(replace(x, track=ids.get((n, at)) or next(self._ids)) for at, x in enumerate(frame))
            )
            for n, frame in enumerate(frames, start=1)
        ]
        seen, waited = {item.track for frame in tracked for item in frame}, anchor % len(frames)
        self._known = [(item, 0) for item in tracked[anchor]] + [
            (_ahead(item, waited), missing + 1)
            for item, (_, missing) in zip(layers[0], self._known)
            if item.track not in seen and item.present and missing + waited < _PATIENCE
        ]
        return tracked


def link_scores(before: Sequence[Instance], after: Sequence[Instance]) -> np.ndarray:
    """The head's two scores plus the IoU, for objects of one class that overlap; else minus infinity."""
    scores = np.full((len(before), len(after)), -np.inf)
    for row, a in enumerate(before):
        for column, b in enumerate(after):
            if a.label == b.label and (iou := a.mask.iou(b.mask)) >= _LEAST_IOU:
                scores[row, column] = sum(item.score / max(item.certainty, 1e-30) for item in (a, b)) + iou
    return scores


def best_paths(scores: Sequence[np.ndarray]) -> Iterator[list[tuple[int, int]]]:
    """Disjoint paths of (frame, instance), best first. They may begin and end in any frame."""
    # A spare row and column of impossible links keep frames without instances from being a special case.
    scores = [np.pad(links, (0, 1), constant_values=-np.inf) for links in scores]
    while True:
        totals, origins = [np.zeros(len(scores[0]))], []
        for links in scores:
            through = totals[-1][:, None] + links
            origins.append(through.argmax(0))
            totals.append(through.max(0).clip(min=0))
        frame = int(np.argmax([total.max() for total in totals]))
        path = [(frame, int(totals[frame].argmax()))]
        while totals[frame][path[-1][1]] > 0:
            frame -= 1
            path.append((frame, int(origins[frame][path[-1][1]])))
        if len(path) == 1:
            return
        for frame, at in path:
            if frame < len(scores):
                scores[frame][at] = -np.inf
            if frame:
                scores[frame - 1][:, at] = -np.inf
        yield path[::-1]


def _ahead(item: Instance, steps: float) -> Instance:
    return replace(item, mask=item.mask.moved(steps * item.velocity[0], steps * item.velocity[1]))
