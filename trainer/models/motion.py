"""The default model. It measures how the codes moved, continues that motion, and carries the last frame along."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.pipeline.runtime import hardware
from f2f.trainer.models.base import LevelModel, Step
from f2f.trainer.models.fields import blurred, pooled, resized, slopes, splat, squashed
from f2f.trainer.models.matching import energy, followed, measure, travelled
from f2f.trainer.models.supervision import LEAST_DOUBT, Paths, importance, surprise
from f2f.trainer.sampling import Batch

_EMBEDDING, _HIDDEN, _MENDER = 8, 32, 24
_STRIDE = 8
"""In pixels: the finest grid that the network which continues the motion runs on."""
_SPREADS = {2: 3, 3: 1}
"""By level, how many cells an object's motion is spread from its core to the cells around it."""
_CURVED_STEPS = 3
"""Paths run straight after this many steps, which is as far as training sees."""
_CONTRAST, _SHARPENING = 1.12, 0.4
_EMPTY, _VARIED_SHARE = 0.01, 0.4


class MotionModel(LevelModel):
    """Every step is drawn from the last real frame, so errors and blur do not pile up.

    The parameters are the same at every level, which is how P5's can start the others.
    """

    INPUTS, OUTPUTS = 25, 17

    def __init__(self, codes: int, level: int) -> None:
        super().__init__()
        self.level, self.pool = level, max(_STRIDE >> level, 1)
        self.embed = nn.Conv2d(codes, _EMBEDDING, 1)
        self.join = nn.Conv2d(_EMBEDDING + self.INPUTS, _HIDDEN, 1)
        self.near, self.down, self.far, self.up = (
            nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=dilation, dilation=dilation) for dilation in (1, 1, 2, 1)
        )
        self.out = nn.Conv2d(_HIDDEN, self.OUTPUTS, 1)
        self.front = nn.Conv2d(codes, 1, 1)
        mended = nn.Conv2d(_MENDER, codes + 1, 1)
        self.mend = nn.Sequential(
            nn.Conv2d(codes + 2, _MENDER, 1), nn.ReLU(), nn.Conv2d(_MENDER, _MENDER, 3, padding=1), nn.ReLU(), mended
        )
        nn.init.normal_(self.embed.weight)  # the codes' variances add up to 1
        for layer in (self.out, self.front, mended):  # it starts out as steady motion
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def link(self, newer: Tensor, older: Tensor) -> Tensor:
        return measure(newer, older, self.level)

    def links(self, past: list[Tensor]) -> list[Tensor]:
        return list(self.link(torch.cat(past[1:]), torch.cat(past[:-1])).chunk(len(past) - 1))

    def rollout(self, past: list[Tensor], steps: int, links: Sequence[Tensor | None] = ()) -> Iterator[Step]:
        return self.forecast(past, range(1, steps + 1), links)

    def forecast(
        self, past: list[Tensor], steps: Sequence[float], links: Sequence[Tensor | None] = ()
    ) -> Iterator[Step]:
        known = [link for link in links if link is not None] or self.links(past)
        last, strength = past[-1].contiguous(memory_format=torch.channels_last), energy(past[-1])
        speed, curve, doubt, growth, front = self._continued(last, strength, _legs(known))
        # Where two cells land together, the one in front wins.
        weight = (4 * ((front + self.front(last)) / 2).tanh()).exp() * strength / (1 + strength / 8)
        for step in steps:
            departures = _departures(step, speed, curve, doubt, growth)
            # The frames' squared error would teach short, safe paths, so only `motion_loss` reaches them.
            frame, arrivals = self._carried(last, departures.detach(), weight)
            yield Step(frame, [], departures, arrivals)

    def sharpened(self, frame: Tensor) -> Tensor:
        """Splatting blurs, and squared error rewards faint objects. The head then misses some."""
        smooth = F.avg_pool2d(frame, 3, 1, 1, count_include_pad=False)
        return smooth.lerp_(frame, 1 + _SHARPENING).mul_(_CONTRAST)

    def motion_loss(self, steps: Sequence[Step], batch: Batch, links: Sequence[Tensor]) -> Tensor:
        """How far the paths are from the motion measured in the future frames, as it is and varied."""
        last, objectness = batch.frames[len(links)], batch.objectness[len(links)]
        future = travelled(batch.frames[len(links) :], self.level).transpose(0, 1)
        weight = importance(last, objectness, self.level)
        loss = surprise((step.departures for step in steps if step.departures is not None), future, weight)
        if batch.random is None:
            return loss
        legs, future = Paths(_legs(links), future).varied(objectness, batch.random)
        *course, _ = self._continued(last, energy(last), legs)
        varied = surprise((_departures(step + 1, *course) for step in range(len(steps))), future, weight)
        return loss.lerp(varied, _VARIED_SHARE)

    def _continued(self, last: Tensor, strength: Tensor, legs: Tensor) -> Sequence[Tensor]:
        """From each cell's last three moves, newest first: its speed, curve, doubt, doubt's growth and frontness."""
        moves = -legs[:, :, :2]
        changes = torch.cat([moves[:, :1], moves[:, :-1] - moves[:, 1:]], 1)
        core = strength**3  # an object's strongest cells say best how it moves
        read = pooled(torch.cat([changes.flatten(1, 2) / self.pool, legs[:, :, 2]], 1) * core, self.pool)
        coarse, mismatch = (read / pooled(core, self.pool)).split([6, 3], 1)
        strength = pooled(strength, self.pool)
        looks = [(mismatch + 1e-3).log() / 3 + 1, strength.log(), self.embed(pooled(last, self.pool))]
        plan = self._planned(coarse.unflatten(1, (3, 2)), strength, looks)
        # The network weighs the measured moves, so what it learns holds at any speed and in any direction.
        terms, rest = resized(plan, last.shape[-2:]).split([10, 3], 1)
        factors, paths = terms.unflatten(1, (2, 5, 1)).split([3, 2], 2)
        paths = paths[:, :, :, 0]
        for factor, change in zip(factors.unbind(2), changes[:, None].unbind(2)):
            paths = paths.addcmul(factor, change)
        spread = torch.cat([paths.flatten(1, 2) * core, core], 1)
        for _ in range(_SPREADS.get(self.level, 0)):
            spread = blurred(spread)
        return *(spread[:, :4] / spread[:, 4:]).chunk(2, 1), *rest.chunk(3, 1)

    def _planned(self, changes: Tensor, strength: Tensor, looks: list[Tensor]) -> Tensor:
        """For the speed and then the curve: a factor on each change, and a push in x and y. Then the other three.

        The motion that a cell shares with its surroundings is continued as it is, and only its own is scaled. So a
        camera that turns faster than any in training adds its own speed and no more.
        """
        sizes = _lengths(changes)[:, :, None]
        # A jump in speed is a false match, as where an object was still hidden, and spoils the older moves too.
        trust = (1 / (1 + (2 * sizes[:, 1:] / (1 + sizes[:, :1])).square().square())).cumprod(1)
        trust = torch.cat([torch.ones_like(trust[:, :1]), trust], 1)
        changes = changes * trust
        around = _surroundings(changes.flatten(1, 2), 1 / strength).unflatten(1, (3, 2))
        vectors = torch.cat([changes[:, :1] - around[:, :1], changes[:, 1:], around[:, 1:]], 1)
        out = self._network(vectors, changes, [*looks, trust[:, 1:, 0], sizes[:, 0].log1p()])
        terms = out[:, :14].unflatten(1, (2, 7, 1)) * out.new_tensor([0.3, 0.1]).view(2, 1, 1, 1, 1)
        own, shared, push = terms.split([3, 2, 2], 2)
        own = own + out.new_tensor([[self.reach - 1, -0.3, 0], [0, 0, 0]]).view(2, 3, 1, 1, 1)
        borrowed = (shared * around[:, None, 1:]).sum(2) - own[:, :, 0] * around[:, None, 0]
        factors = (own + out.new_tensor([[1, 0, 0], [0, 0, 0]]).view(2, 3, 1, 1, 1)) * trust[:, None]
        paths = torch.cat([factors[:, :, :, 0], 2 / 3 * push[:, :, :, 0] + self.pool * borrowed], 2)
        return torch.cat([paths.flatten(1, 2), out[:, 14:]], 1)

    def _network(self, vectors: Tensor, changes: Tensor, others: list[Tensor]) -> Tensor:
        dx, dy = slopes(changes.flatten(1, 2))
        inputs = [
            squashed(2 * vectors.flatten(1, 2)),
            (8 * _lengths(vectors)).log1p(),
            squashed(8 * blurred(dx[:, ::2] + dy[:, 1::2])),  # growth, which gives away an object that nears
            *others,
        ]
        with hardware.autocast():
            hidden = self.join(torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last))
            hidden = hidden + self.near(hidden.relu())
            wide = self.down(pooled(hidden, 2).relu())
            hidden = hidden + resized(wide + self.far(wide.relu()), hidden.shape[-2:])
            return self.out((hidden + self.up(hidden.relu())).relu()).float().contiguous()

    def _carried(self, last: Tensor, departures: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The last frame moved, with the holes that it leaves mended, and the motion that arrives at each cell."""
        frame, landed = splat([last, F.pad(departures, (0, 0, 0, 0, 0, 1), value=1)], departures[:, :2], weight)
        share = 1 / (landed[:, 3:] + _EMPTY)
        frame, arrivals = frame * share, landed[:, :3] * share
        with hardware.autocast():
            hints = [planes.permute(0, 2, 3, 1) for planes in (frame, arrivals[:, 2:].log1p() / 3, _EMPTY / 3 * share)]
            out = self.mend(torch.cat(hints, 3).mul_(3).permute(0, 3, 1, 2))
        return (frame * (1 + 0.3 * out[:, :1].float())).add_(out[:, 1:].float(), alpha=0.1), arrivals


def _legs(links: Sequence[Tensor]) -> Tensor:
    return torch.stack(followed(links[::-1]), 1)


def _departures(step: float, speed: Tensor, curve: Tensor, doubt: Tensor, growth: Tensor) -> Tensor:
    curved = min(step, _CURVED_STEPS)
    flow = step * speed + curved * (2 * step - curved) * curve
    return torch.cat([flow, LEAST_DOUBT + F.softplus(doubt - 1) * step ** (1 + growth.tanh() / 2)], 1)


def _lengths(vectors: Tensor) -> Tensor:
    return torch.hypot(*vectors.unbind(2))


def _surroundings(planes: Tensor, weight: Tensor) -> Tensor:
    """A weighted mean over some ten cells to each side."""
    sums = blurred(blurred(pooled(torch.cat([planes * weight, weight], 1), 4)))
    return resized(sums[:, :-1] / sums[:, -1:], planes.shape[-2:])
