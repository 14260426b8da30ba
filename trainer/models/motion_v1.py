"""The `motion` model of run format 1. Its parameters and arithmetic must stay as they are, so that those runs open."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.storage.layout import INPUT_FRAMES
from f2f.trainer.models.base import LevelModel, Step
from f2f.trainer.models.fields import resized, warp

_EMBEDDING, _HIDDEN, _HEAD = 16, 48, 32
_RADIUS = 2
_STRIDES = (32, 16, 8)
"""In pixels, at which the flow is refined, as far as a level's own stride allows."""


class FirstMotionModel(LevelModel):
    """Estimates a flow from the next frame back to the last one, coarse to fine, then warps and blends.

    The parameters are the same at every level, which is how P5's can start the others.
    """

    def __init__(self, codes: int, level: int) -> None:
        super().__init__()
        self.pools = [stride >> level for stride in _STRIDES if stride >> level]
        self.embed = nn.Conv2d(codes, _EMBEDDING, 1)
        self.join = nn.Conv2d(INPUT_FRAMES * _EMBEDDING + (2 * _RADIUS + 1) ** 2 + 2 + _HIDDEN, _HIDDEN, 1)
        self.layers = nn.ModuleList(nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1) for _ in range(3))
        self.nudge = nn.Conv2d(_HIDDEN, 2, 3, padding=1)
        self.context = nn.Conv2d(_HIDDEN, _HEAD, 1)
        self.compare = nn.Conv2d(3 * _EMBEDDING, _HEAD, 1)
        self.head = nn.Conv2d(_HEAD, _HEAD, 3, padding=1)
        self.out = nn.Conv2d(_HEAD, 3 + codes, 1)
        nn.init.normal_(self.embed.weight)  # the codes' variances add up to 1
        for parameter in (*self.nudge.parameters(), *self.out.parameters()):
            nn.init.zeros_(parameter)
        self.out.state_dict()["bias"][0] = 3  # it starts out close to copying

    def forward(self, past: list[Tensor]) -> Step:
        flow, hidden = self._flow([self.embed(frame).float() for frame in past])
        size = past[-1].shape[-2:]
        flow = resized(flow, size) * self.pools[-1]
        sources = [warp(past[-1], flow), warp(past[-2], 2 * flow), past[0]]
        compared = self.compare(torch.cat([self.embed(source) for source in sources], 1))
        out = self.out(self.head((compared + resized(self.context(hidden), size)).relu()).relu()).float()
        frame = 0.1 * out[:, 3:]
        for source, share in zip(sources, out[:, :3].softmax(1).split(1, 1)):
            frame = frame.addcmul(source, share)
        return Step(frame, [(sources[0], 1, 0.5)])

    def _flow(self, embedded: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The flow at the finest stride, in its cells, and the hidden state there."""
        frames = torch.cat(embedded)
        batch = len(embedded[0])
        flow, hidden = frames.new_zeros(batch, 2, 1, 1), frames.new_zeros(batch, _HIDDEN, 1, 1)
        for pool in self.pools:
            pooled = F.avg_pool2d(frames, pool, ceil_mode=True) if pool > 1 else frames
            flow, hidden = 2 * resized(flow, pooled.shape[-2:]), resized(hidden, pooled.shape[-2:])
            # If the flow is right and steady, all four land on the next frame.
            warped = warp(pooled, torch.cat([age * flow for age in range(INPUT_FRAMES, 0, -1)])).split(batch)
            hidden = self.join(torch.cat([*warped, _correlation(warped[-1], warped[-2]), flow, hidden], 1))
            for layer in self.layers:
                hidden = hidden + layer(hidden.relu())
            flow = flow + self.nudge(hidden.relu()).float()
        return flow, hidden


def _correlation(newer: Tensor, older: Tensor) -> Tensor:
    """Cosine similarity of each cell with the older frame's cells around it, less that with the cell itself."""
    newer, older = (planes * (planes.square().sum(1, keepdim=True) + 1e-4).rsqrt() for planes in (newer, older))
    side = 2 * _RADIUS + 1
    around = F.unfold(F.pad(older, (_RADIUS,) * 4, mode="replicate"), side).unflatten(1, (-1, side * side))
    similarity = (around * newer.flatten(2)[:, :, None]).sum(1).unflatten(2, newer.shape[-2:])
    return 4 * (similarity - similarity[:, side * side // 2, None])
