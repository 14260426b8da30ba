import numpy as np
import pytest
import torch

from f2f.storage.layout import LEVELS
from f2f.trainer.models.motion import MotionModel, _warp
from f2f.trainer.models.paper import PaperModel
from f2f.trainer.objective import rollout_loss
from f2f.trainer.sampling import Batch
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
    assert torch.allclose(_warp(planes, flow)[..., 1:, :-2], planes[..., :-1, 2:], atol=1e-5)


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
    training, validation = split(lengths)
    frames = [(clip, at) for clip, start, stop in training + validation for at in range(start, stop)]
    assert sorted(frames) == sorted((clip, at) for clip, length in lengths.items() for at in range(length))
    assert training
    assert validation
    assert all(stop - start >= 5 for _, start, stop in training + validation)
