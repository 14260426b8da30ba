import numpy as np
import pytest
import torch
from scipy.fft import dctn
from support import LEVELS

import f2f
from f2f.storage.codec import dequantise, quantise, to_float16
from f2f.storage.layout import ZERO


def round_trip(codes, level, step, near=None):
    restored = dequantise(quantise(codes, level, step, near)[None], level, torch.tensor(step))
    return restored[0, :, : codes.shape[1], : codes.shape[2]]


@pytest.mark.parametrize("seed", range(20))
def test_error_is_bounded_by_the_step_at_any_size_and_scale(seed):
    random = np.random.default_rng(seed)
    step, level = float(random.uniform(0.005, 0.1)), int(random.choice(LEVELS))
    codes = torch.tensor(random.normal(0, random.uniform(0.1, 5), random.integers(1, 20, 3))).float()
    # Each of 16 coefficients is off by at most 0.62 of a step that is at most 3.4 times the level's.
    assert (round_trip(codes, level, step) - codes).square().mean().sqrt() < 0.62 * 3.4 * step


def test_integers_are_scipys_cosine_transform():
    tile = np.random.default_rng(0).normal(size=(4, 4))
    frequency = np.add.outer(np.arange(4), np.arange(4))
    expected = dctn(tile, norm="ortho") / (0.01 * (1 + 0.4 * frequency))
    stored = quantise(torch.tensor(tile[None]).float(), 2, 0.01).view(4, 4).numpy() - ZERO
    assert np.abs(stored - expected).max() <= 0.62


def test_objects_are_coded_more_finely_than_the_background():
    codes = torch.randn(8, 16, 32, generator=torch.Generator().manual_seed(0))
    near = (torch.arange(32) < 16).expand(16, 32)
    error = (round_trip(codes, 2, 0.02, near) - codes).square()
    assert error[..., 16:].mean() / error[..., :16].mean() == pytest.approx(16, rel=0.25)


def test_values_far_outside_the_usual_range_are_kept():
    codes = torch.full((1, 4, 4), 100.0)
    assert torch.allclose(round_trip(codes, 2, 0.02), codes, atol=0.01)


@pytest.mark.parametrize("value", [1e6, -1e6, float("nan"), float("inf")])
def test_values_that_cannot_be_kept_are_refused_not_clipped(value):
    with pytest.raises(f2f.F2FError):
        quantise(torch.full((1, 4, 4), value), 2, 0.02)
    with pytest.raises(f2f.F2FError):
        to_float16(torch.tensor([value]))


def test_the_basis_is_invertible(store):
    basis = f2f.FeatureStore.open(store).header.basis
    features = torch.randn(2, basis.shape.width(3), 3, 5, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(basis.decode(basis.encode(features, 4), 4), features, atol=1e-3)
