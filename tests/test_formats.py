"""What a release stored must open, whole, for ever, and give what it gave. Never make these fixtures again.

`run-v3.npz` holds four frames, and what the released code computed from them in float32. Only `forecast` is of 0.4.0,
which merges duplicate masks.
"""

import json
import shutil

import numpy as np
import pytest
import torch
from support import FIXTURES, RUN, tree, write_cut

import f2f
from f2f.core import hardware
from f2f.core.records import sha256, to_json
from f2f.trainer.run import Run

STORE = FIXTURES / "store-v1"
GOLDEN = np.load(FIXTURES / "run-v3.npz")


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(hardware, "fast_dtype", lambda: torch.float32)


def assert_golden(found, name):
    assert [item.label for item in found] == GOLDEN[f"{name}/labels"].tolist()
    assert [item.score for item in found] == pytest.approx(GOLDEN[f"{name}/scores"], abs=1e-3)
    assert (found.masks != GOLDEN[f"{name}/masks"]).sum() <= 0.002 * found.masks.sum()


def rewrite_record(run, **changes):
    content = json.loads((run / "run.json").read_text()) | changes
    del content["checksum"]
    (run / "run.json").write_text(json.dumps(content | {"checksum": sha256(to_json(content))}))


def test_a_version_1_store_reads_as_it_did():
    store, expected = f2f.FeatureStore.open(STORE), np.load(FIXTURES / "store-v1.npz")
    assert f2f.store.verify(STORE).ok
    assert store.clips == ["street"]
    assert store.frames("street") == list(range(0, 27, 3))
    for level in (2, 3, 4, 5):
        assert np.allclose(store.read("street", 24, level)[:, :4, :8], expected[f"p{level}"], atol=1e-4)
    assert np.array_equal(store.objectness("street", 24), expected["objectness"])


def test_a_version_1_export_comes_back_as_it_was(tmp_path):
    f2f.store.import_(FIXTURES / "store-v1.h5", tmp_path / "s")
    assert f2f.FeatureStore.open(tmp_path / "s").manifest == f2f.FeatureStore.open(STORE).manifest
    imported, original = (
        {key: data for key, data in tree(store).items() if not key.endswith("zarr.json")}
        for store in (tmp_path / "s", STORE)
    )
    assert imported == original
    assert f2f.store.verify(tmp_path / "s").ok


def test_a_version_3_run_forecasts_the_same_features_and_masks(float32):
    forecaster = f2f.Forecaster.load(RUN)
    (future,) = forecaster.rollout([forecaster.observe(frame) for frame in GOLDEN["frames"]], [3])
    for level in (2, 3, 4, 5):
        assert np.allclose(future.pyramid[level][0, :4].cpu(), GOLDEN[f"p{level}"], atol=2e-3)
    assert_golden(forecaster.raw(future), "head")
    assert_golden(forecaster.instances(future, blend=False), "unblended")
    assert_golden(forecaster.predict(GOLDEN["frames"], steps=3)[-1], "forecast")


@pytest.mark.parametrize("kind", ["tree-cut", "dense-mrf"])
def test_a_version_1_head_gives_the_same_masks(float32, kind):
    forecaster = f2f.Forecaster.load(RUN, head=FIXTURES / f"head-v1-{kind}.safetensors")
    assert_golden(forecaster.predict(GOLDEN["frames"], steps=1)[0], kind)


def test_a_version_3_checkpoint_resumes_after_its_store_is_upgraded_and_learns_its_step_time(videos, tmp_path):
    store, run = shutil.copytree(STORE, tmp_path / "s"), shutil.copytree(RUN, tmp_path / "run")
    clip = f2f.FeatureStore.open(store).record("street")
    rewrite_record(run, clips={"street": clip.source.content}, training=[["street", 0, 9]], validation=[])
    f2f.extract(videos / "short.mp4", store, workers=1)
    level = f2f.train(store, run, levels="p5", steps=352, workers=1).levels["p5"]
    assert (level.resumed_from_step, level.step) == (350, 352)
    assert (Run.open(run).record.version, Run.open(run).sampling.step_seconds) == (4, pytest.approx(3 / 17, abs=1e-3))
    assert len(f2f.Forecaster.load(run).predict(GOLDEN["frames"], steps=1)[0]) > 3


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_from_before_the_release_says_to_train_again(tmp_path, version):
    rewrite_record(shutil.copytree(RUN, tmp_path / "run"), version=version)
    for use in (f2f.Forecaster.load, lambda run: f2f.train(STORE, run, workers=1)):
        with pytest.raises(f2f.F2FError, match=f"run format {version}.*Train again from its store"):
            use(tmp_path / "run")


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
