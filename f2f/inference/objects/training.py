"""Training the object model, and choosing how far to trust it by how it does on video that it has not seen."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, product

import torch
import torch.nn.functional as F
from torch import Tensor

from f2f.core.console import progress
from f2f.core.resume import ResumeLog
from f2f.inference.forecaster import Forecaster
from f2f.inference.objects.examples import Examples, Stretch, examples_of
from f2f.inference.objects.extrapolation import LOG_SIGMA, LOGIT, MOVE
from f2f.inference.objects.network import MEMBERS, STEPS, ObjectModel
from f2f.inference.objects.tracks import GAPS
from f2f.storage.store import FeatureStore
from f2f.trainer.loop import Cosine, optimise

_MOST_EXAMPLES = 2_000_000
"""They take 400 bytes each."""
_BATCH, _EPOCHS, _LEARNING_RATE, _WEIGHT_DECAY = 256, 20, 5e-3, 0.1
_FEWEST_OBJECTS = 200
"""With fewer sure detections, nothing is learned."""
_PACE = 0.3
_VARIED_SHARE, _SPEEDS, _NEARING = 0.3, (0.1, 0.3, 0.6), 0.04
_LEAST_SIGMA = 0.02
_SHARES = (0, 0.25, 0.5, 0.75, 1)
_ROWS_AT_ONCE = 8192


def collect(
    forecaster: Forecaster, store: FeatureStore, stretches: Sequence[Stretch], log: ResumeLog, deadline: float
) -> Examples:
    """Of as many stretches as time and memory allow, and one at least. Those in the log are not read again."""
    parts, rows, digest, steps = list[Examples](), 0, forecaster.run.digest(), forecaster.run.finest.steps
    if steps:  # a budget of steps allows as many windows, so that a trial run stays quick on any store
        totals = accumulate(len(own.last_frames) for own in stretches)
        stretches = [own for own, total in zip(stretches, totals) if total <= steps] or stretches[0].cut(steps)[:1]
    with progress("Tracking objects", sum(len(own.last_frames) for own in stretches)) as advance:
        for number, stretch in enumerate(stretches):
            if (key := f"{digest} {number} {stretch}") not in log:
                if parts and (time.monotonic() > deadline or rows > _MOST_EXAMPLES):
                    break
                log[key] = examples_of(forecaster, store, stretch, number).to_bytes()
            parts.append(Examples.from_bytes(log[key]))
            rows += len(parts[-1].fold)
            advance(len(stretch.last_frames))
    return Examples.joined(parts)


def trained(examples: Examples, width: int, seed: int, most_steps: int | None, deadline: float) -> ObjectModel:
    model = ObjectModel(width, seed)
    sure = examples.inputs.scores[:, 0] >= 0.5
    if sure.sum() < _FEWEST_OBJECTS or len(examples.fold[sure].unique()) < 2:
        return model
    steps = min(math.ceil(_EPOCHS * len(sure) / _BATCH), most_steps or math.inf)
    schedule = Cosine(0, int(steps), _LEARNING_RATE)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    batches, started = _batches(examples, torch.Generator().manual_seed(seed)), time.monotonic()
    with progress("Training the object model", schedule.steps) as advance:
        for _ in optimise(
            model.train(),
            optimiser,
            schedule,
            batches,
            lambda batch: _loss(model, batch),
            lambda: None,
            seed=seed,
            max_gradient=0,
        ):
            advance(1)
            if schedule.step % 50 == 0:  # the rate must have fallen to zero by the deadline
                pace = schedule.step / (time.monotonic() - started)
                schedule.steps = int(max(min(steps, pace * (deadline - started)), schedule.step))
            if schedule.done:
                break
    model.shares = best_shares(examples, held_out(model.eval(), examples))
    return model


def held_out(model: ObjectModel, examples: Examples) -> Tensor:
    """Each example's correction, by the member that did not learn from it."""
    parts = map(examples.rows, torch.arange(len(examples.fold)).split(_ROWS_AT_ONCE))
    return torch.cat([model.corrections(part.inputs)[part.fold, torch.arange(len(part.fold))] for part in parts])


def best_shares(examples: Examples, corrections: Tensor) -> Tensor:
    """Those whose gain in matches over constant velocity is largest, less its standard error between stretches."""
    plain = examples.inputs.history.outlook(STEPS)[..., MOVE]
    options = torch.tensor([pair for pair in product(_SHARES, repeat=2) if sum(pair) <= 1.25])
    gains, stretch = [], examples.stretch.unique(return_inverse=True)[1]
    for own, cells in options:
        moves = plain + own * corrections[..., MOVE] + cells * (examples.by_cells - plain)
        matches = _matches(moves, examples) * examples.inputs.scores[:, :1]
        gains.append(torch.zeros(int(stretch.max()) + 1, len(STEPS)).index_add(0, stretch, matches))
    gain = torch.stack(gains) - gains[0]
    return options[(gain.sum(1) - gain.std(1) * math.sqrt(gain.shape[1])).argmax(0)]


def _batches(examples: Examples, random: torch.Generator) -> Iterator[Examples]:
    """A row of examples for each member. Faint detections are many and matter little, so they come less often."""
    weights = (examples.inputs.scores[:, 0].clamp(max=0.7) + 0.05) * (examples.fold != torch.arange(MEMBERS)[:, None])
    totals = weights.double().cumsum(1)
    while True:
        draws = torch.rand(MEMBERS, _BATCH, generator=random, dtype=torch.float64) * totals[:, -1:]
        yield _varied(examples.rows(torch.searchsorted(totals, draws)), random)


def _varied(batch: Examples, random: torch.Generator) -> Examples:
    """At another pace, and some with a steady motion in space added, which teaches motion that the video lacks."""

    def normal(*shape: int) -> Tensor:
        return torch.randn(*batch.fold.shape, *shape, generator=random)

    def one_of(*values: float) -> Tensor:
        return torch.tensor(values)[torch.randint(len(values), (*batch.fold.shape, 1, 1), generator=random)]

    pace, chosen = (_PACE * normal(1, 1)).exp(), torch.rand(*batch.fold.shape, 1, 1, generator=random) < _VARIED_SHARE
    speed = chosen * one_of(*_SPEEDS) * normal(1, 2) * torch.tensor([1, 0.25])
    nearing = chosen * one_of(0, _NEARING) * normal(1, 1).clamp(-3, 3)
    times = torch.arange(-GAPS, STEPS[-1] + 1)[:, None]
    scale = 1 / (1 - nearing * times)
    path = torch.cat([speed * times * scale, scale.log(), scale.log()], -1)
    added, inputs = path[..., : GAPS + 1, :].diff(dim=-2).flip(-2), batch.inputs
    changes = pace * inputs.changes + torch.cat([added, added, added[..., :1, :]], -2) * inputs.known
    inputs = inputs._replace(changes=changes, context=pace * inputs.context)
    return batch._replace(moves=pace * batch.moves + path[..., GAPS + 1 :, :], inputs=inputs)


def _loss(model: ObjectModel, batch: Examples) -> Tensor:
    """The box's negative log-likelihood under a Student's t, and the cross entropy of whether it matches."""
    outlook = batch.inputs.history.outlook(STEPS) + model(batch.inputs, torch.rand(batch.fold.shape) < 0.5)
    forecast, true = _boxes(outlook[..., MOVE], batch)
    sizes = (batch.moves[..., 2:].clamp(-2, 2) / 2).exp().tile(2)
    error, sigma = (
        ((forecast - true) / sizes).square().sum(-1) / 2,
        outlook[..., LOG_SIGMA].clamp(max=3).exp() + _LEAST_SIGMA,
    )
    surprise = ((error / (2 * sigma.square())).log1p() + sigma.log()) * batch.scores * (batch.scores > 0.3)
    matches = _matches(outlook[..., MOVE].detach(), batch)
    return surprise.mean() + F.binary_cross_entropy_with_logits(
        outlook[..., LOGIT], matches, (batch.scores >= 0).float()
    )


def _boxes(moves: Tensor, examples: Examples) -> tuple[Tensor, Tensor]:
    """Those that the moves lead to, cut at the frame's edges as a mask would be, and the true ones."""

    def corners(move: Tensor) -> Tensor:
        half = move[..., 2:].clamp(-2, 2).exp() / 2
        return torch.cat([move[..., :2] - half, move[..., :2] + half], -1)

    true, frame = corners(examples.moves), examples.frame[..., None, :]
    return corners(moves).clamp(frame[..., :2].tile(2).minimum(true), frame[..., 2:].tile(2).maximum(true)), true


def _matches(moves: Tensor, examples: Examples) -> Tensor:
    """From 0 to 1, whether the object is still there and the moved mask would overlap its own by half."""
    forecast, true = _boxes(moves, examples)
    shared = (forecast[..., 2:].minimum(true[..., 2:]) - forecast[..., :2].maximum(true[..., :2])).clamp(0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (forecast, true))
    return (15 * (shared / (areas - shared) - 0.55)).sigmoid() * (10 * (examples.scores - 0.6)).sigmoid()
