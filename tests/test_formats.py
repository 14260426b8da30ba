"""Stores and runs of every released format version must open, whole, for ever. Never regenerate the fixtures."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import FIXTURES, RUN, RUN_2, RUN_3, SIZE, tree, write_cut

import f2f
from f2f.showcase.render import render
from f2f.showcase.world import make_street
from f2f.trainer import checkpoint
from f2f.trainer.objective import make_optimiser
from f2f.trainer.run import Run

STORE = FIXTURES / "store-v1"


def test_a_version_1_store_reads_as_it_did():
    store, expected = f2f.FeatureStore.open(STORE), np.load(FIXTURES / "store-v1.npz")
    assert f2f.store.verify(STORE).ok
    assert store.clips == ["street"]
    assert store.frames("street") == list(range(0, 27, 3))
    for level in (2, 3, 4, 5):
        assert np.allclose(store.read("street", 24, level)[:, :4, :8], expected[f"p{level}"], atol=1e-4)
    assert np.array_equal(store.objectness("street", 24), expected["objectness"])


@pytest.mark.parametrize(("run", "iou"), [(RUN, 0.68), (RUN_2, 0.79), (RUN_3, 0.79)])
def test_a_run_of_each_version_still_finds_where_objects_will_be(run, iou):
    street = make_street(np.random.default_rng(1), 2)
    pictures, ids = zip(*(render(street, 0.5 + 3 * step / 17, SIZE) for step in range(5)))
    (forecast,) = f2f.Forecaster.load(run).predict(pictures[:4], steps=1)
    found, truth = forecast.masks[[item.present for item in forecast]].any(0), ids[4] > 1000
    assert (found & truth).sum() / (found | truth).sum() == pytest.approx(iou, abs=0.03)


@pytest.mark.parametrize(
    ("fixture", "key", "opener"), [(STORE, "zarr.json", "FeatureStore.open"), (RUN, "run.json", "Forecaster.load")]
)
def test_a_newer_version_is_refused(tmp_path, fixture, key, opener):
    copy = shutil.copytree(fixture, tmp_path / "copy")
    content = json.loads((copy / key).read_text())
    content.get("attributes", {"f2f": content})["f2f"]["version"] = 99
    (copy / key).write_text(json.dumps(content))
    kind, method = opener.split(".")
    with pytest.raises(f2f.F2FError, match=r"version 99.*Upgrade f2f"):
        getattr(getattr(f2f, kind), method)(copy)


@pytest.mark.parametrize("run", [RUN_2, RUN_3])
def test_a_later_checkpoint_fits_its_versions_model(run):
    opened = Run.open(run)
    model = opened.model(5)
    state, _ = checkpoint.restore(
        opened.files, "p5/checkpoint.safetensors", model, make_optimiser(model, opened.record.settings.p5)
    )
    assert state["step"] == 350


def test_extract_upgrades_a_version_1_store_and_keeps_its_features(tmp_path):
    store, video = shutil.copytree(STORE, tmp_path / "s"), write_cut(tmp_path / "cut.mp4", [21, 21])
    f2f.extract(video, store, workers=1)
    upgraded, record = tree(store), f2f.FeatureStore.open(store).record("cut")
    assert (f2f.store.info(store).version, f2f.store.verify(store).ok) == (2, True)
    assert {key for key, data in tree(STORE).items() if upgraded[key] != data} == {"zarr.json"}

    blocks = tuple(block.model_copy(update={"cuts": None}) for block in record.blocks)  # as format 1 recorded them
    (store / "index/cut.json").write_text(json.dumps(record.model_copy(update={"blocks": blocks}).sealed()))
    assert f2f.store.info(store).cuts == 0
    assert f2f.extract(video, store, workers=1).frames == 0
    assert (f2f.store.info(store).cuts, tree(store)) == (1, upgraded)


def test_a_version_1_export_comes_back_as_it_was(tmp_path):
    f2f.store.import_(f2f.store.export(STORE, tmp_path / "s.h5"), tmp_path / "s")
    assert f2f.FeatureStore.open(tmp_path / "s").manifest == f2f.FeatureStore.open(STORE).manifest
    assert {**tree(tmp_path / "s"), "zarr.json": 0} == {**tree(STORE), "zarr.json": 0}


def test_a_version_3_run_trains_on_and_learns_its_step_time_after_its_store_is_upgraded(videos, tmp_path):
    store, run = shutil.copytree(STORE, tmp_path / "s"), tmp_path / "run"
    f2f.train(store, run, init=RUN_3, steps=1, workers=1)
    opened = Run.open(run)
    replace(opened, record=opened.record.model_copy(update={"version": 3, "step_seconds": None})).save()
    f2f.extract(videos / "short.mp4", store, workers=1)
    assert f2f.train(store, run, steps=2, workers=1).levels["p2"].resumed_from_step == 1
    assert (Run.open(run).record.version, Run.open(run).sampling.step_seconds) == (4, pytest.approx(3 / 17, abs=1e-3))


def test_a_version_1_checkpoint_resumes(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    level = f2f.train(STORE, run, levels="p5", steps=3, workers=1).levels["p5"]
    assert (level.resumed_from_step, level.step) == (1, 3)
