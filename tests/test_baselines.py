import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import DETECTOR, ROOT, RUN, SIZE, needs, read_frames

import f2f
from f2f.core import hardware
from f2f.core.instances import Instance, Instances, Mask
from f2f.evaluation.baselines import flow, training
from f2f.evaluation.baselines.next_frame import NextFramePredictor, NextLabelPredictor, label_map
from f2f.evaluation.methods import METHODS
from f2f.pipeline.detectors.mask_rcnn import MaskRCNNDetector
from f2f.pipeline.detectors.mask_rcnn.weights import load_weights
from f2f.pipeline.detectors.predictor import Predictor
from f2f.pipeline.sources.discovery import find_sources
from f2f.storage.records import Sampling
from f2f.synthetic.dataset import World, write_world
from f2f.trainer.job import Job, fit

SQUARE = Instances((64, 96), (Instance.around(1, "person", 0.9, Mask(20, 30, np.ones((20, 20), bool))),))


@pytest.mark.parametrize("size", [(64, 96), (9, 200), (1, 1)])
def test_flow_follows_a_moving_texture_and_takes_any_size(size):
    texture = (128 + 400 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(99, 299)), 2)).clip(0, 255)
    before, last = (
        np.dstack([texture[y : y + size[0], x : x + size[1]].astype(np.uint8)] * 3) for y, x in ((5, 5), (6, 2))
    )
    velocity = flow.velocities(last, before)
    assert velocity.shape == (*size, 2)
    assert size != (64, 96) or np.median(velocity, axis=(0, 1)) == pytest.approx([3, -1], abs=0.1)


@pytest.mark.parametrize(
    "move", [flow.shift, *(lambda *args, how=how: flow.warp(*args, how) for how in ("raw", "closed"))]
)
def test_masks_move_by_fractions_of_a_pixel_a_step_and_can_leave(move):
    (moved,) = move(SQUARE, np.broadcast_to([4.0, -0.4], (64, 96, 2)), 3)
    assert moved.mask.iou(SQUARE[0].mask.moved(12, -1)) == 1
    assert len(move(SQUARE, np.full((64, 96, 2), 30.0), 3)) == 0


def test_warp_grows_a_nearing_object_and_its_post_processing_mends_the_cracks():
    growth = np.dstack(np.meshgrid(np.arange(96) - 39.5, np.arange(64) - 29.5)) / 6
    grown = Mask(15, 25, np.ones((30, 30), bool))
    raw, closed, opened = (flow.warp(SQUARE, growth, 3, how)[0].mask for how in ("raw", "closed", "opened"))
    assert raw.area == flow.shift(SQUARE, growth, 3)[0].mask.area == 400
    assert min(closed.iou(grown), opened.iou(grown)) > 0.85
    assert opened.area < closed.area


def test_the_learned_baselines_start_out_as_copying(videos):
    weights, frames = load_weights(DETECTOR), read_frames(videos / "short.mp4")[:4]
    stacked = Predictor(MaskRCNNDetector(training._stacked(weights)), Sampling(), torch.float32)(*[frames[0]] * 4)
    assert (
        stacked.masks != Predictor(MaskRCNNDetector(weights), Sampling(), torch.float32)(frames[0]).masks
    ).sum() <= 5
    assert np.array_equal(NextFramePredictor().picture([frame[:33, :47] for frame in frames], 2), frames[3][:33, :47])
    (copied,) = NextLabelPredictor(3).eval().instances([SQUARE] * 4, 2, ("none", "person", "car"))
    assert (copied.name, copied.mask.iou(SQUARE[0].mask)) == ("person", 1)
    assert label_map(SQUARE.scaled((1024, 2048))).shape == (128, 256)


def test_nearest_finds_the_future_of_a_training_clip_and_names_a_lost_store(own_store, videos, tmp_path):
    f2f.train(own_store, tmp_path / "run", steps=1, workers=1)
    options = {"methods": "nearest,copy", "horizons": "mid", "workers": 1}
    scores = f2f.evaluate(tmp_path / "run", videos / "day 1", **options).results["mid"]
    assert scores["nearest"]["ap50"] > 90 > 30 > scores["copy"]["ap50"]
    shutil.rmtree(own_store)
    with pytest.raises(f2f.F2FError, match="searches the run's store"):
        f2f.evaluate(tmp_path / "run", videos / "day 1", **options)


def test_a_baseline_that_is_not_trained_is_named_before_any_work(videos):
    with pytest.raises(f2f.F2FError, match=r"h2f-long.safetensors is missing.*baseline train h2f.*--horizons long"):
        f2f.evaluate(RUN, videos, methods="copy,h2f", horizons="long")


def test_a_drive_with_earlier_frames_reaches_the_long_horizon(world, tmp_path):
    city = tmp_path / "leftImg8bit_sequence/val/f"
    city.mkdir(parents=True)
    for number, picture in enumerate(sorted(world.glob("leftImg8bit_sequence/val/*/*.png"))[:60]):
        shutil.copy(picture, city / f"f_000001_{number:06d}_leftImg8bit.png")
    first, second = find_sources(tmp_path, "val", Sampling())[0]
    assert first.extended(12) == first
    assert [file.name[9:15] for file in second.extended(12).files] == [f"{n:06d}" for n in range(13, 50, 3)]
    report = f2f.evaluate(RUN, tmp_path, methods="copy", horizons="mid,long", workers=1)
    assert [report.horizons[name]["windows"] for name in ("mid", "long")] == [2, 1]


@pytest.mark.parametrize("labels", [True, False])
def test_a_painter_learns_that_things_move(labels, tmp_path):
    with hardware.seeded(0):
        model = NextLabelPredictor(2) if labels else NextFramePredictor()

    def bar(left):
        drawn = Mask(2, left, np.ones((4, 4), bool)).within((8, 16)).full((8, 16))
        return drawn.astype(int) if labels else np.dstack([200 * drawn.astype(np.uint8)] * 3)

    def draw(random):
        first = int(random.integers(4))
        return torch.stack([model.planes(bar(first + 2 * time))[None] for time in range(5)]).to(hardware.device())

    job = Job(tmp_path / "predictor.safetensors", None, None, steps=80, seed=0)
    fit(job, model, draw, model.loss, 1e-3)
    painted, true = model.loaded(job.path).predict([bar(left) for left in (1, 3, 5, 7)], 1), model.planes(bar(9))
    error = ((painted.softmax(0) if labels else painted) - true).abs().sum()
    assert error < 0.5 * (model.planes(bar(7)) - true).abs().sum()


@pytest.mark.slow
@needs("make")
def test_make_reproduce_gives_the_papers_tables_and_resumes(tmp_path):
    root, out = tmp_path / 'city\'s "100%"', tmp_path / "out"
    write_world(root, World(SIZE, train_sequences=4, val_sequences=2, extra_stills=0))
    shutil.copytree(root / "leftImg8bit_sequence/val", root / "leftImg8bit_sequence/test")
    make = ["make", "-s", "-C", ROOT, f"BIN={sys.prefix}/bin", "INSTALLED=", "reproduce", f"CITYSCAPES={root}"]
    command = [*make, f"DETECTOR={DETECTOR}", f"ARGS=--out {out} --minutes 0.15 --steps 2 --workers 1 --json"]
    report = json.loads(subprocess.check_output(command))
    assert [list(scores) for scores in report["evaluation"]["results"].values()] == [list(METHODS)] * 2
    assert list(report["submissions"]) == ["oracle", "warp", "h2f", "f2f"]
    page = (out / "tables.html").read_text()
    assert all(f"Table {number}" in page for number in range(1, 6))
    assert f"{report['evaluation']['results']['short']['copy']['ap50']:.1f}<small>(24.1)</small>" in page
    made = {path: path.stat().st_mtime_ns for end in ("safetensors", "-parts", "txt") for path in out.rglob(f"*{end}")}
    assert json.loads(subprocess.check_output(command)) == report
    assert {path: path.stat().st_mtime_ns for path in made} == made
