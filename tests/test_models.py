import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import LEVELS

from f2f.core import hardware
from f2f.core.windows import FrameRange
from f2f.trainer.level_model import Batch
from f2f.trainer.models.motion.flow import measure, measured_forward_flow
from f2f.trainer.models.motion.network import MotionModel
from f2f.trainer.models.motion.ops import blurred, pooled, splat, squashed, warp
from f2f.trainer.models.motion.supervision import Paths
from f2f.trainer.models.paper import PaperModel
from f2f.trainer.objective import rollout_loss
from f2f.trainer.split import split


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_papers_parameter_counts():
    with torch.device("meta"):
        models = [PaperModel(256, level) for level in LEVELS]
    assert [parameters(part) for part in (models[3], *models[0].refiners)] == [10_816_000, 10_947_072, 10_947_072]
    assert sum(map(parameters, models)) == 65_158_144


@pytest.mark.parametrize("kind", [MotionModel, PaperModel])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("cells", [(1, 1), (7, 10)])
def test_every_parameter_of_a_level_can_start_from_p5_or_is_a_refiner(kind, level, cells):
    model = kind(8, level)
    missing, unexpected = model.load_state_dict(kind(8, 5).state_dict(), strict=False)
    assert not unexpected
    assert all(name.startswith("refiners") for name in missing)
    assert [step.frame.shape for step in model.rollout(list(torch.randn(4, 2, 8, *cells)), 2)] == [(2, 8, *cells)] * 2


def test_warping_moves_by_whole_cells_exactly():
    planes = torch.randn(1, 2, 6, 9)
    flow = torch.tensor([2.0, -1.0]).view(1, 2, 1, 1).expand(1, 2, 6, 9)
    assert torch.allclose(warp(planes, flow)[..., 1:, :-2], planes[..., :-1, 2:], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_splatting_is_the_adjoint_of_sampling(seed):
    planes, others, flow, weight = (
        torch.randn(2, n, 6, 9, generator=torch.manual_seed(9 * seed + at)) for at, n in enumerate((3, 3, 2, 1))
    )
    sampled = warp(F.pad(others, (9,) * 4), F.pad(2 * flow, (9,) * 4))[..., 9:-9, 9:-9]
    assert (splat([planes], 2 * flow, weight)[0] * others).sum().item() == pytest.approx(
        (planes * weight * sampled).sum().item(), abs=1e-3
    )


def drifting(x, y, frames):
    """Smooth random codes that move by (x, y) cells a frame."""
    scene = 3 * blurred(blurred(torch.randn(1, 16, 144, 144, generator=torch.manual_seed(0))))
    flow = torch.tensor([-x, -y]).view(1, 2, 1, 1).expand(1, 2, 144, 144)
    return torch.stack([warp(scene, (time - 3) * flow)[..., 40:104, 40:104] for time in range(frames)])


@pytest.mark.parametrize(("x", "y"), [(0.0, 0.0), (0.3, -0.6), (-2.5, 1.2), (6.4, 0.0)])
def test_motion_is_measured_to_a_fraction_of_a_cell(x, y):
    frames, middle = drifting(x, y, 7), np.s_[0, :2, 24:40, 24:40]
    assert measure(frames[3], frames[4], 2)[middle].mean((1, 2)) == pytest.approx([x, y], abs=0.1)
    assert measured_forward_flow(frames[3:], 2)[2][middle].mean((1, 2)) == pytest.approx([3 * x, 3 * y], abs=0.1)


def test_an_untrained_model_continues_steady_motion_and_can_skip_to_the_last_step():
    frames, model, middle = drifting(1.5, -1.0, 9), MotionModel(16, 2), np.s_[..., 20:44, 20:44]
    with torch.no_grad():
        steps = list(model.rollout(list(frames[:4]), 5))
        flows = [model.backward_flow(newer, older) for older, newer in itertools.pairwise(frames[:4])]
        (last,) = model.forecast(list(frames[:4]), [5], flows)
    for step, true in zip(steps, frames[4:], strict=True):
        assert (step.frame - true)[middle].square().mean() < 0.1 * true.var()
    assert torch.allclose(last.frame, steps[-1].frame, atol=1e-3)


def test_a_faster_camera_adds_its_own_speed_and_no_more():
    model, random = MotionModel(8, 2), torch.manual_seed(0)
    model.flow_gain = 1.3
    torch.nn.init.normal_(model.out.weight, std=0.1, generator=random)
    model.out.bias.data[0] = 1  # it has learned that things speed up
    model.join.weight.data[:, -1] = 0  # the one input that knows the whole speed
    past = list(torch.randn(4, 1, 8, 24, 32, generator=random))
    flow, pan = (
        0.3 * torch.rand(1, 3, 1, 1, generator=random).expand(1, 3, 24, 32),
        torch.tensor([9, -4, 0.0])[:, None, None],
    )
    with torch.no_grad():
        still, turning = (next(model.forecast(past, [3], [flow - extra] * 3)).forward_flow for extra in (0, pan))
    assert torch.allclose(turning - still, 3 * pan, atol=0.05)


def test_a_false_match_in_the_past_is_ignored():
    flows = [torch.tensor([x, 0.0, 0.1]).view(1, 3, 1, 1).expand(1, 3, 8, 8) for x in (1, 2, -7)]
    (step,) = MotionModel(8, 2).rollout(list(torch.ones(4, 1, 8, 8, 8)), 1, flows)
    assert step.forward_flow[0, 0].mean().item() == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("steps", [1, 3, 9])
def test_varied_paths_are_a_pinhole_cameras_view_of_steady_motion(seed, steps):
    history, future = torch.zeros(8, 3, 3, 6, 9).double(), torch.zeros(8, steps, 2, 6, 9).double()
    history[:, :, 2] = 0.7
    varied = Paths(history, future).varied(torch.zeros(8, 1, 6, 9), np.random.default_rng(seed))
    places = torch.cat([varied.history[:, :, :2].cumsum(1).flip(1), varied.future], 1)
    times = torch.tensor([-3, -2, -1, *range(1, steps + 1)]).double()
    moving = places.movedim(1, -1)[places[:, 2].abs() > 1e-3]
    depths = times / moving * moving[:, 2:3].neg()  # as a share of the depth a step before
    slopes = depths.diff() / times.diff()
    assert len(moving) and (depths > 0).all()
    assert torch.allclose(slopes, slopes[:, :1].expand_as(slopes), atol=1e-6)
    assert torch.equal(varied.history[:, :, 2], history[:, :, 2])


def test_a_model_that_has_seen_only_still_video_learns_from_varied_motion():
    def gradient(random):
        torch.manual_seed(0)
        model, frames = MotionModel(16, 2), drifting(0.0, 0.0, 7).repeat(1, 4, 1, 1, 1)
        rollout_loss(model, Batch(frames, torch.ones_like(frames[:, :, :1]), random), 0).backward()
        return model.out.bias.grad[:3].abs().max()  # of the factors on the three moves

    assert gradient(np.random.default_rng(0)) > 100 * gradient(None)


@pytest.mark.parametrize("cells", [(1, 1), (6, 8), (7, 10), (9, 5)])
def test_pooling_and_squashing_equal_torchs(cells):
    planes = 50 * torch.randn(2, 3, *cells, generator=torch.manual_seed(0))
    assert torch.allclose(pooled(planes, 2), F.avg_pool2d(planes, 2, ceil_mode=True), atol=1e-4)
    assert torch.allclose(squashed(planes), planes.asinh(), atol=1e-5)


def test_the_papers_loss_sums_over_scales_and_steps():
    model = PaperModel(4, 2)
    for parameter in model.parameters():
        parameter.data.zero_()
    batch = Batch(torch.full((7, 1, 4, 8, 8), 2.0), torch.rand(7, 1, 1, 8, 8))
    assert rollout_loss(model, batch, object_weight=0).item() == 3 * 3 * 2.0**2


@pytest.mark.parametrize("seed", range(30))
def test_validation_and_training_share_no_frame_and_lose_none(seed):
    random = np.random.default_rng(seed)
    longest = int(random.choice([8, 30, 300]))
    lengths = {f"clip{n}": int(random.integers(5, longest)) for n in range(random.choice([2, 5, 40]))}
    training, validation = split([FrameRange(clip, 0, length) for clip, length in lengths.items()], lambda _: True)
    frames = [(clip, at) for clip, start, stop in training + validation for at in range(start, stop)]
    assert sorted(frames) == sorted((clip, at) for clip, length in lengths.items() for at in range(length))
    assert training
    assert validation
    assert all(stop - start >= 5 for _, start, stop in training + validation)


def test_a_video_that_ends_in_credits_validates_on_the_last_part_that_moves():
    training, validation = split([FrameRange("film", 0, 100)], lambda stretch: stretch.start < 75)
    assert (training, validation) == ([("film", 0, 70), ("film", 80, 100)], [("film", 70, 80)])


def test_a_model_that_takes_only_whole_steps_is_interpolated_between_them():
    model, past = PaperModel(4, 5), list(torch.randn(4, 1, 4, 5, 5, generator=torch.manual_seed(0)))
    one, two = (step.frame for step in model.rollout(past, 2))
    expected = [0.75 * past[-1] + 0.25 * one, one, (one + two) / 2]
    torch.testing.assert_close([step.frame for step in model.forecast(past, [0.25, 1, 1.5])], expected)


@pytest.mark.parametrize("width", [12, 20, 40])
def test_gradients_are_finite_at_widths_that_bfloat16_kernels_get_wrong(width):
    frames = torch.rand(5, 1, width, 16, 32, generator=torch.manual_seed(0)).to(hardware.device())
    for model in (PaperModel(width, 3), MotionModel(width, 3, hidden_width=width)):
        model.prepare_training()
        rollout_loss(model, Batch(frames, frames[:, :, :1]), 0).backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
