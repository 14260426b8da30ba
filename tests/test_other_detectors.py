"""A detector with another pyramid goes through every command, behind the interface alone."""

import json
import shutil

import numpy as np
import pytest
import torch
import zarr
from support import cli_json, install, read_frames, tree
from toy_detector import SHAPE, Toy

import f2f
from f2f.storage.pyramid import PyramidShape
from f2f.trainer.run import Run


@pytest.fixture(scope="module")
def toy(videos, tmp_path_factory):
    """A folder with the installed family, its weights, a store and a run."""
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        install(patch, folder, "f2f.detectors", "toy = toy_detector:Toy")
        Toy.seeded().to_file().write(folder / "weights.toy")
        f2f.extract(videos, folder / "store", detector=folder / "weights.toy", workers=1)
        f2f.train(folder / "store", folder / "run", steps=8, workers=1)
        yield folder


def test_the_store_records_the_pyramid_and_gives_its_features_back(toy, videos):
    store, about = f2f.FeatureStore.open(toy / "store"), f2f.store.info(toy / "store")
    assert about.pyramid == {
        "p3": {"stride": 8, "channels": 12},
        "p4": {"stride": 16, "channels": 20},
        "p6": {"stride": 64, "channels": 40},
    }
    assert (about.codec, about.agreement["ap"] >= 88, f2f.store.verify(toy / "store").ok) == ("auto", True, True)
    expected = Toy.seeded().backbone(torch.float32)(read_frames(videos / "long.mp4")[21])
    for level, features in expected.items():
        assert (store.read("long", 21, level) - features[0].cpu()).norm() < 0.2 * features.norm()
    assert store.windows(codes=16)[0]["p3"].shape == (5, 12, 16, 32)
    assert zarr.open(toy / "store", mode="r")["basis/synthesis"].shape == (3, 40, 40)
    with pytest.raises(f2f.F2FError, match=r"no level 2. The levels are 3, 4, 6"):
        store.read("long", 21, 2)


def test_its_forecasts_beat_copying_and_the_coarsest_level_started_the_others(toy, videos, tmp_path):
    assert [path.parent.name for path in toy.glob("run/*/handover.safetensors")] == ["p6"]
    # Its blobs merge and split, so only the levels' own flows follow them. Moving whole objects gains nothing.
    methods = "f2f-untuned,copy,nearest,f2f,track"
    scores = f2f.evaluate(toy / "run", videos / "long.mp4", methods=methods, horizons="mid", workers=1)
    by_levels, copy, nearest, forecast, track = (own["ap50"] for own in scores.results["mid"].values())
    assert (by_levels > 1.2 * copy, nearest > 85, forecast > 0.8 * track) == (True, True, True)
    report = f2f.predict(toy / "run", videos / "short.mp4", tmp_path)
    assert report.instances
    assert json.loads((tmp_path / "forecast.json").read_text())["categories"] == [{"id": 1, "name": "blob"}]


def test_float16_the_papers_model_hdf5_and_a_head_take_it_too(toy, videos, tmp_path):
    f2f.extract(videos / "day 1", tmp_path / "plain", like=toy / "store", codec="float16", workers=1)
    assert list(f2f.train(tmp_path / "plain", tmp_path / "run", model="paper", steps=2, workers=1).levels) == [
        *SHAPE.names
    ]
    f2f.store.import_(f2f.store.export(toy / "store", tmp_path / "s.h5"), tmp_path / "again")
    assert tree(tmp_path / "again") == tree(toy / "store")
    f2f.head.train(toy / "store", "dense-mrf", tmp_path / "head.safetensors", steps=60)
    frames = read_frames(videos / "long.mp4")[12:22:3]
    own, other = (
        f2f.Forecaster.load(toy / "run", head).predict(frames, steps=1)[0].masks.any(0)
        for head in (None, tmp_path / "head.safetensors")
    )
    assert (own & other).sum() > 0.5 * (own | other).sum()


def test_what_needs_mask_rcnn_says_so(toy, videos, tmp_path):
    run = shutil.copytree(toy / "run", tmp_path / "run")
    with pytest.raises(f2f.F2FError, match="h2f trains a Mask R-CNN"):
        f2f.baseline.train("h2f", videos / "long.mp4", run, steps=1)
    with pytest.raises(f2f.F2FError, match="ablations need"):
        f2f.evaluate(run, videos, methods="f2f-p4-p5")
    with pytest.raises(f2f.F2FError, match="some of p3,p4,p6"):
        f2f.train(toy / "store", run, levels="p5")


def test_a_family_that_is_not_installed_is_named_and_never_imported(toy, monkeypatch):
    monkeypatch.setattr("f2f.core.plugins.entry_points", lambda group: [])
    with pytest.raises(f2f.F2FError, match=r"family 'toy'. Install"):
        f2f.Forecaster.load(toy / "run")


@pytest.mark.slow
def test_ray_workers_run_it_and_give_the_same_store(toy, videos, tmp_path):
    cli_json("extract", videos, "--store", tmp_path / "s", "--like", toy / "store", "--workers", 2)
    assert tree(tmp_path / "s") == tree(toy / "store")
    cli_json("train", tmp_path / "s", "--run", tmp_path / "run", "--steps", 2)
    assert Run.open(tmp_path / "run").shape == SHAPE


@pytest.mark.parametrize("seed", range(5))
def test_every_levels_grid_covers_the_same_padded_frame(seed):
    random = np.random.default_rng(seed)
    shape = PyramidShape.of({int(level): 4 for level in random.choice(range(1, 8), 3, replace=False)})
    size = tuple(random.integers(1, 500, 2).tolist())
    (padded,) = {tuple(side << level for side in shape.grid(size, level)) for level in (*shape.levels, 3)}
    assert all(0 <= large - side < max(32, shape.strides[-1]) for large, side in zip(padded, size))
