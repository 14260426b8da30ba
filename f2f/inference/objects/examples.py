"""What the object model learns from: the head's own tracks through a store, each with what became of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.weight_files import WeightFile
from f2f.core.windows import INPUT_FRAMES, FrameRange
from f2f.inference.forecaster import Forecaster, Motion, Observation
from f2f.inference.objects.network import MEMBERS, STEPS, Inputs, in_units
from f2f.inference.objects.tracks import CENTRE, GAPS, Links, Tracks
from f2f.storage.store import FeatureStore

_STRETCH = 48
"""Windows that are read in one go."""


class Examples(NamedTuple):
    """A row for each detection in each window. Moves are (steps, 4), in units of the object's size."""

    moves: Tensor
    scores: Tensor
    """(steps): the detector's for the object by then. It is 0 once the track is lost, and -1 past the shot's end."""
    by_cells: Tensor
    """The moves that the finest level forecasts."""
    frame: Tensor
    """(4): the frame's corners, from the object's centre."""
    stretch: Tensor
    fold: Tensor
    """The member that must not learn from it."""
    inputs: Inputs

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        columns = [torch.cat(column) for column in zip(*(part.columns for part in parts))]
        return cls.of_columns(columns)

    @classmethod
    def of_columns(cls, columns: Sequence[Tensor]) -> Examples:
        moves, scores, by_cells, frame, stretch, fold, *inputs = columns
        return cls(moves, scores, by_cells, frame, stretch, fold, Inputs(*inputs))

    @classmethod
    def from_bytes(cls, data: bytes) -> Examples:
        tensors = WeightFile.from_bytes(data, "The tracks").tensors
        return cls.of_columns([tensors[str(at)] for at in range(len(tensors))])

    def to_bytes(self) -> bytes:
        return WeightFile({str(at): column for at, column in enumerate(self.columns)}).to_bytes(checksum=False)

    @property
    def columns(self) -> list[Tensor]:
        return [*self[:-1], *self.inputs]

    def rows(self, index: Tensor) -> Examples:
        return self.of_columns([column[index] for column in self.columns])


class Stretch(NamedTuple):
    """Some windows of a shot, by their last frames."""

    shot: FrameRange
    last_frames: range
    fold: int

    def cut(self, most: int) -> list[Stretch]:
        frames = self.last_frames
        return [self._replace(last_frames=frames[at : at + most]) for at in range(0, len(frames), most)]


def stretches(shots: Sequence[FrameRange], seed: int) -> list[Stretch]:
    """In a random order, with the folds taking turns. A fold has whole clips, or else a part of each of the few."""
    clips, folds = sorted({shot.clip for shot in shots}), [list[Stretch]() for _ in range(MEMBERS)]
    by_clip, random = dict(zip(clips, range(len(clips)))), np.random.default_rng(seed)
    for number, shot in enumerate(shots):
        windows = range(shot.start + INPUT_FRAMES - 1, shot.stop - 1)
        parts = [(by_clip[shot.clip], windows)] if len(clips) >= MEMBERS else _quarters(windows, number)
        for turn, part in parts:
            folds[turn % MEMBERS] += Stretch(shot, part, turn % MEMBERS).cut(_STRETCH)
    ranked = [(rank, own[at]) for own in folds for rank, at in enumerate(random.permutation(len(own)))]
    return [stretch for _, stretch in sorted(ranked, key=lambda pair: pair[0])]


def _quarters(windows: range, first: int) -> list[tuple[int, range]]:
    count = len(windows)
    return [(first + at, windows[at * count // MEMBERS : (at + 1) * count // MEMBERS]) for at in range(MEMBERS)]


@torch.no_grad()
def examples_of(forecaster: Forecaster, store: FeatureStore, stretch: Stretch, number: int) -> Examples:
    (clip, _, stop), last_frames, fold = stretch
    size, links, by_cells = store.record(clip).size, list[Links](), list[Tensor]()
    past, motions, finest = list[Observation](), list[Motion](), [forecaster.run.shape.finest]
    for position in range(last_frames.start - GAPS, min(last_frames.stop + STEPS[-1], stop)):
        past = [*past[-GAPS:], Observation(forecaster.read(store, clip, position), size, size)]
        if len(past) > 1:
            motions = [*motions[1 - GAPS :], forecaster.motion(past[-1], past[-2], True, finest)]
            links += filter(None, [motions[-1].links])
        if position in last_frames:
            tracks = Tracks.of(links[-GAPS:])
            by_cells.append(torch.stack([in_units(x, tracks) for x in forecaster.cell_moves(past, STEPS, motions)], 1))
    return Examples.joined(list(_windows(links, by_cells, number, fold)))


def _windows(links: Sequence[Links], by_cells: Sequence[Tensor], stretch: int, fold: int) -> Iterator[Examples]:
    for at, cells in enumerate(by_cells):
        tracks = Tracks.of(links[at : at + GAPS])
        moves, scores = (
            torch.from_numpy(x).float().nan_to_num() for x in tracks.futures(links[at + GAPS :][: STEPS[-1]])
        )
        corners = np.array([0, 0, *tracks.found.size[::-1]]) - np.tile(tracks.shapes[:, 0, CENTRE], 2)
        frame, missing = (
            torch.from_numpy(corners / np.tile(tracks.units[:, :2], 2)).float(),
            len(STEPS) - moves.shape[1],
        )
        moves, scores = F.pad(moves, (0, 0, 0, missing)), F.pad(scores, (0, missing), value=-1)
        labels = (torch.full((len(moves),), label) for label in (stretch, fold))
        yield Examples(moves, scores, cells, frame, next(labels), next(labels), Inputs.of(tracks))
