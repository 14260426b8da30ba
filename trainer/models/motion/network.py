"""It measures the flow of the codes, extrapolates it, and splats the last frame forward along it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f2f.core import hardware
from f2f.storage.pyramid import for_level
from f2f.trainer.level_model import Batch, Extrapolation, LevelModel, Prediction
from f2f.trainer.models.motion.flow import chained, energy, measure, measured_forward_flow
from f2f.trainer.models.motion.ops import blurred, pooled, resized, slopes, splat, squashed
from f2f.trainer.models.motion.supervision import MIN_SIGMA, Paths, importance, student_t_nll

_MOTION_INPUTS, _OUTPUTS = 25, 17
_SPREADS = {2: 3, 3: 1, 4: 0}
"""By level, how many cells an object's flow is spread from its core to the cells around it."""
_EMPTY = 0.01
"""The splatted weight below which a cell counts as a hole."""
_FORMAT_3_NAMES = {"front": "splat_weight", "mend": "inpaint"}


class _Trajectories(NamedTuple):
    """Of the cells of the last frame: (batch, 2 or 1, height, width), in cells and time steps."""

    velocity: Tensor
    acceleration: Tensor
    sigma: Tensor
    sigma_growth: Tensor
    depth_order: Tensor


class MotionModel(LevelModel):
    """Every time step is drawn from the last real frame, so errors and blur do not pile up.

    The parameters are the same at every level, which is how the coarsest level's can start the others.

    Args:
        stride: In pixels, of the finest grid that the extrapolating network runs on.
        accelerated_steps: Paths run straight after this many time steps, which is as far as training sees.
        contrast, sharpening: Of the forecast that the head gets.
        varied_share: Of the flow's loss, the part that is on synthetic variations of the measured paths.
    """

    predicts_flow = True
    sizes: ClassVar = {
        name: {
            "hyperparameters": {"embedding_width": 8 * n, "hidden_width": 32 * n, "inpainting_width": 24 * n},
            "object_width": 96 * n,
            "batch": 4 * n,
        }
        for name, n in {"small": 1, "base": 2, "large": 4}.items()
    }

    def __init__(
        self,
        channels: int,
        level: int,
        *,
        embedding_width: int = 8,
        hidden_width: int = 32,
        inpainting_width: int = 24,
        stride: int = 8,
        accelerated_steps: int = 3,
        contrast: float = 1.12,
        sharpening: float = 0.4,
        varied_share: float = 0.4,
    ) -> None:
        super().__init__()
        if stride.bit_count() != 1 or min(embedding_width, hidden_width, inpainting_width, stride) < 1:
            raise ValueError("the widths must be 1 or more, and the stride a power of two")
        self.level, self.pool, self.accelerated_steps = level, max(stride >> level, 1), accelerated_steps
        self.contrast, self.sharpening, self.varied_share = contrast, sharpening, varied_share
        self.embed = nn.Conv2d(channels, embedding_width, 1)
        self.join = nn.Conv2d(embedding_width + _MOTION_INPUTS, hidden_width, 1)
        self.near, self.down, self.far, self.up = (
            nn.Conv2d(hidden_width, hidden_width, 3, padding=dilation, dilation=dilation) for dilation in (1, 1, 2, 1)
        )
        self.out = nn.Conv2d(hidden_width, _OUTPUTS, 1)
        self.splat_weight = nn.Conv2d(channels, 1, 1)
        inpainted = nn.Conv2d(inpainting_width, channels + 1, 1)
        self.inpaint = nn.Sequential(
            nn.Conv2d(channels + 2, inpainting_width, 1),
            nn.ReLU(),
            nn.Conv2d(inpainting_width, inpainting_width, 3, padding=1),
            nn.ReLU(),
            inpainted,
        )
        nn.init.normal_(self.embed.weight)  # the codes' variances add up to 1
        for layer in (self.out, self.splat_weight, inpainted):  # it starts out as constant velocity
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def backward_flow(self, newer: Tensor, older: Tensor) -> Tensor:
        return measure(newer, older, self.level)

    def rollout(self, past: list[Tensor], steps: int, flows: Sequence[Tensor | None] = ()) -> Iterator[Prediction]:
        return self.forecast(past, range(1, steps + 1), flows)

    def forecast(
        self, past: list[Tensor], steps: Sequence[float], flows: Sequence[Tensor | None] = ()
    ) -> Iterator[Prediction]:
        forward_flow, splatted = self.extrapolate(past, flows)
        return (splatted(forward_flow(step)) for step in steps)

    def extrapolate(self, past: list[Tensor], flows: Sequence[Tensor | None] = ()) -> Extrapolation:
        known = [flow for flow in flows if flow is not None] or self.backward_flows(past)
        last, strength = past[-1].contiguous(memory_format=torch.channels_last), energy(past[-1])
        trajectories = self._trajectories(last, strength, _history(known))
        # Softmax splatting: where two cells land together, the one in front wins.
        in_front = 4 * ((trajectories.depth_order + self.splat_weight(last)) / 2).tanh()
        weight = in_front.exp() * strength / (1 + strength / 8)
        return Extrapolation(partial(self._forward_flow, trajectories), partial(self._splat, last, weight))

    def sharpened(self, frame: Tensor) -> Tensor:
        """Splatting blurs, and squared error rewards faint objects. The head then misses some."""
        smooth = F.avg_pool2d(frame, 3, 1, 1, count_include_pad=False)
        return smooth.lerp_(frame, 1 + self.sharpening).mul_(self.contrast)

    def extra_loss(self, predictions: Sequence[Prediction], batch: Batch, flows: Sequence[Tensor]) -> Tensor:
        """How far the forward flow is from that measured in the future frames, as it is and varied."""
        last, objectness = batch.frames[len(flows)], batch.objectness[len(flows)]
        future = measured_forward_flow(batch.frames[len(flows) :], self.level).transpose(0, 1)
        weight = importance(last, objectness, self.level)
        loss = student_t_nll((own.forward_flow for own in predictions if own.forward_flow is not None), future, weight)
        if batch.random is None:
            return loss
        history, future = Paths(_history(flows), future).varied(objectness, batch.random)
        trajectories = self._trajectories(last, energy(last), history)
        predicted = (self._forward_flow(trajectories, step + 1) for step in range(len(predictions)))
        return loss.lerp(student_t_nll(predicted, future, weight), self.varied_share)

    def _trajectories(self, last: Tensor, strength: Tensor, history: Tensor) -> _Trajectories:
        """From each cell's chained backward flow: (batch, 3 time steps, x y and mismatch, height, width)."""
        velocities, mismatch = -history[:, :, :2], history[:, :, 2]
        # The newest velocity, then its two differences: (batch, 3, 2, height, width).
        changes = torch.cat([velocities[:, :1], velocities[:, :-1] - velocities[:, 1:]], 1)
        core = strength**3  # an object's strongest cells say best how it moves
        coarse = pooled(torch.cat([changes.flatten(1, 2) / self.pool, mismatch], 1) * core, self.pool)
        coarse_changes, mismatch = (coarse / pooled(core, self.pool)).split([6, 3], 1)
        strength = pooled(strength, self.pool)
        appearance = [(mismatch + 1e-3).log() / 3 + 1, strength.log(), self.embed(pooled(last, self.pool))]
        outputs = self._coefficients(coarse_changes.unflatten(1, (3, 2)), strength, appearance)

        # The network weighs the measured changes, so what it learns holds at any speed and in any direction.
        terms, others = resized(outputs, last.shape[-2:]).split([10, 3], 1)
        factors, offsets = terms.unflatten(1, (2, 5, 1)).split([3, 2], 2)
        motion = offsets[:, :, :, 0]  # (batch, velocity and acceleration, 2, height, width)
        for factor, change in zip(factors.unbind(2), changes[:, None].unbind(2)):
            motion = motion.addcmul(factor, change)
        spread = torch.cat([motion.flatten(1, 2) * core, core], 1)
        for _ in range(for_level(_SPREADS, self.level)):
            spread = blurred(spread)
        velocity, acceleration = (spread[:, :4] / spread[:, 4:]).chunk(2, 1)
        return _Trajectories(velocity, acceleration, *others.chunk(3, 1))

    def _coefficients(self, changes: Tensor, strength: Tensor, appearance: list[Tensor]) -> Tensor:
        """For velocity and then acceleration: a factor on each change, and an offset in x and y. Then the other three.

        The motion that a cell shares with its surroundings is continued as it is, and only its own is scaled. So a
        camera that turns faster than any in training adds its own speed and no more.
        """
        sizes = _lengths(changes)[:, :, None]
        # A jump in velocity is a false match, as where an object was still hidden, and spoils the older flow too.
        trust = (1 / (1 + (2 * sizes[:, 1:] / (1 + sizes[:, :1])).square().square())).cumprod(1)
        trust = torch.cat([torch.ones_like(trust[:, :1]), trust], 1)
        changes = changes * trust
        around = _surroundings(changes.flatten(1, 2), 1 / strength).unflatten(1, (3, 2))
        vectors = torch.cat([changes[:, :1] - around[:, :1], changes[:, 1:], around[:, 1:]], 1)
        out = self._network(vectors, changes, [*appearance, trust[:, 1:, 0], sizes[:, 0].log1p()])

        def constants(values: list[list[float]]) -> Tensor:
            return out.new_tensor(values).view(2, -1, 1, 1, 1)

        terms = out[:, :14].unflatten(1, (2, 7, 1)) * constants([[0.3], [0.1]])  # (batch, 2, 7, 1, height, width)
        own, shared, offsets = terms.split([3, 2, 2], 2)
        own = own + constants([[self.flow_gain - 1, -0.3, 0], [0, 0, 0]])
        from_surroundings = (shared * around[:, None, 1:]).sum(2) - own[:, :, 0] * around[:, None, 0]
        factors = (own + constants([[1, 0, 0], [0, 0, 0]])) * trust[:, None]
        offsets = 2 / 3 * offsets[:, :, :, 0] + self.pool * from_surroundings
        return torch.cat([torch.cat([factors[:, :, :, 0], offsets], 2).flatten(1, 2), out[:, 14:]], 1)

    def _network(self, vectors: Tensor, changes: Tensor, others: list[Tensor]) -> Tensor:
        dx, dy = slopes(changes.flatten(1, 2))
        inputs = [
            squashed(2 * vectors.flatten(1, 2)),
            (8 * _lengths(vectors)).log1p(),
            squashed(8 * blurred(dx[:, ::2] + dy[:, 1::2])),  # divergence, which gives away an object that nears
            *others,
        ]
        with hardware.autocast(self.far.in_channels):
            hidden = self.join(torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last))
            hidden = hidden + self.near(hidden.relu())
            wide = self.down(pooled(hidden, 2).relu())
            hidden = hidden + resized(wide + self.far(wide.relu()), hidden.shape[-2:])
            return self.out((hidden + self.up(hidden.relu())).relu()).float().contiguous()

    def _forward_flow(self, trajectories: _Trajectories, step: float) -> Tensor:
        velocity, acceleration, sigma, sigma_growth, _ = trajectories
        accelerated = min(step, self.accelerated_steps)
        flow = step * velocity + accelerated * (2 * step - accelerated) * acceleration
        return torch.cat([flow, MIN_SIGMA + F.softplus(sigma - 1) * step ** (1 + sigma_growth.tanh() / 2)], 1)

    def _splat(self, last: Tensor, weight: Tensor, forward_flow: Tensor) -> Prediction:
        """The last frame moved, with its holes inpainted, and the flow moved with it."""
        # The frames' squared error would teach short, safe paths, so only `extra_loss` reaches them.
        with_ones = F.pad(forward_flow.detach(), (0, 0, 0, 0, 0, 1), value=1)
        frame, landed = splat([last, with_ones], with_ones[:, :2], weight)
        share = 1 / (landed[:, 3:] + _EMPTY)
        frame, splatted_flow = frame * share, landed[:, :3] * share
        with hardware.autocast():
            inputs = frame, splatted_flow[:, 2:].log1p() / 3, _EMPTY / 3 * share
            channels_last = torch.cat([planes.permute(0, 2, 3, 1) for planes in inputs], 3)
            out = self.inpaint(channels_last.mul_(3).permute(0, 3, 1, 2))
        frame = (frame * (1 + 0.3 * out[:, :1].float())).add_(out[:, 1:].float(), alpha=0.1)
        return Prediction(frame, (), forward_flow, splatted_flow)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], *args: Any, **kwargs: Any) -> None:
        for key in list(state_dict):
            layer, dot, rest = key.partition(".")
            state_dict[_FORMAT_3_NAMES.get(layer, layer) + dot + rest] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, *args, **kwargs)


def _history(flows: Sequence[Tensor]) -> Tensor:
    return torch.stack(chained(flows[::-1]), 1)


def _lengths(vectors: Tensor) -> Tensor:
    return torch.hypot(*vectors.unbind(2))


def _surroundings(planes: Tensor, weight: Tensor) -> Tensor:
    """A weighted mean over some ten cells to each side."""
    sums = blurred(blurred(pooled(torch.cat([planes * weight, weight], 1), 4)))
    return resized(sums[:, :-1] / sums[:, -1:], planes.shape[-2:])
