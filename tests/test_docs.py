"""The examples in the docs run, and do what they say."""

import re
import shutil

import numpy as np
import pytest
from support import FIXTURES, FPN, ROOT, RUN, examples

import f2f
from f2f.evaluation.methods import METHODS
from f2f.pipeline.detectors.mask_rcnn.sidecar import Sidecar
from f2f.trainer.settings import LevelSettings, Settings, resolve


@pytest.fixture(autouse=True)
def project(tmp_path, videos, monkeypatch):
    shutil.copytree(FIXTURES / "store-v1", tmp_path / "videos.zarr")
    shutil.copytree(RUN, tmp_path / "run")
    shutil.copy(videos / "short.mp4", tmp_path / "street.mp4")
    monkeypatch.chdir(tmp_path)


def test_the_ten_line_decoder_gives_what_f2f_reads():
    code, names = "\n".join(examples("store-format.md")), {}
    assert "f2f" not in code
    assert len(code.splitlines()) <= 10
    exec(code, names)
    assert np.allclose(names["features"], f2f.FeatureStore.open("videos.zarr").read("street", 24, 3), atol=1e-4)


def test_the_python_page():
    names = {}
    exec("\n".join(examples("python.md")), names)
    assert names["masks"].shape[1:] == (128, 256)
    assert names["masks"].any()
    assert names["forecast"].time == pytest.approx(15 / 17 + 3 * 0.17)
    assert names["batch"]["p4"].shape[1:] == (5, 32, 8, 16)


def test_the_settings_example_is_valid_and_every_key_is_listed(tmp_path):
    (tmp_path / "s.toml").write_text("\n".join(examples("train.md", "toml")))
    assert resolve(FPN, "s.toml")[0].level(2).crop_pixels == 256
    page = (ROOT / "docs/train.md").read_text()
    assert all(f"`{key}`" in page for key in {*Settings.model_fields, *LevelSettings.model_fields} - {"levels"})


def test_the_detectors_toml_example_is_valid_and_every_key_is_listed(tmp_path):
    (tmp_path / "model.toml").write_text("\n".join(examples("detectors.md", "toml")))
    assert Sidecar.beside(tmp_path / "model.pth").input_size == (640, 1024)
    assert all(f"`{key}`" in (ROOT / "docs/detectors.md").read_text() for key in Sidecar.model_fields)


def test_every_method_is_listed_and_every_link_leads_somewhere():
    assert all(f"`{name}`" in (ROOT / "docs/evaluate.md").read_text() for name in METHODS)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], page
