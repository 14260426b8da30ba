"""No window, track or training sample spans a scene cut."""

import json

import numpy as np
import pytest
from support import RUN, SHARED, drive, needs_shared, read_frames, write_cut

import f2f
from f2f.core.pool import Pool
from f2f.evaluation import scoring
from f2f.evaluation.baselines.video_dataset import VideoDataset
from f2f.labels.targets import find_sequences
from f2f.pipeline.sources.cuts import CutDetector
from f2f.trainer.run import Run


def cuts(frames):
    detector = CutDetector()
    return [at for at, frame in enumerate(frames) if detector.starts_shot(frame)]


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Shots of 8, 2 and 10 stored frames. The first cut falls on the edge of a block."""
    return write_cut(tmp_path_factory.mktemp("film") / "film.mp4", [23, 6, 30])


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_between_two_streets_is_found_and_nothing_else(seed):
    assert cuts(drive(seed, 5, rate=5) + drive(seed + 50, 5, rate=5)) == [5]


def test_exposure_noise_and_blank_frames_are_no_cuts_but_going_blank_is():
    frames = drive(0, 4, rate=5)
    assert cuts([*frames[:2], frames[2] // 3, frames[3] // 3]) == []
    assert cuts(np.random.default_rng(0).integers(256, size=(6, 64, 96, 3), dtype=np.uint8)) == []
    assert cuts([*frames, 0 * frames[0], 0 * frames[0]]) == [4]


@needs_shared
def test_real_fast_pans_are_no_cuts_and_their_joins_are():
    names = ("drift-straight", "cambridge-1", "bmx-trees", "highway-1", "soapbox")
    clips = [read_frames(SHARED / f"street/train/{name}.mp4")[::4] for name in names]
    assert cuts([frame for clip in clips for frame in clip]) == np.cumsum(list(map(len, clips)))[:-1].tolist()


def test_a_store_records_cuts_and_training_keeps_within_shots(film, store, tmp_path):
    f2f.extract(film, tmp_path / "s", like=store, workers=1)
    features = f2f.FeatureStore.open(tmp_path / "s")
    assert features.record("film").shots == [range(8), range(8, 10), range(10, 20)]
    assert [int(item["frames"][0]) for item in features.windows(7, [5])] == [0, 3, 30, 33, 36, 39]
    f2f.train(tmp_path / "s", tmp_path / "run", steps=1, workers=1)
    record = Run.open(tmp_path / "run").record
    assert sorted(record.training + record.validation) == [("film", 0, 8), ("film", 10, 20)]


def test_a_store_of_nothing_but_short_shots_is_refused_by_train(store, tmp_path):
    f2f.extract(write_cut(tmp_path / "a.mp4", [9, 9]), tmp_path / "s", like=store, workers=1)
    with pytest.raises(f2f.F2FError, match="5 stored frames between its scene cuts"):
        f2f.train(tmp_path / "s", tmp_path / "run", workers=1)


def test_predict_forecasts_only_within_a_shot_and_ends_its_tracks(film, tmp_path):
    report = f2f.predict(RUN, film, tmp_path, horizon="short")
    coco = json.loads((tmp_path / "forecast.json").read_text())
    assert [image["frame"] for image in coco["images"]] == [12, 15, 18, 21, *range(42, 61, 3)]
    assert (report.frames, report.frames_across_cuts, len(read_frames(report.video))) == (11, 6, 17)
    first, last = (
        {item["track_id"] for item in coco["annotations"] if (item["image_id"] > 30) == late} for late in (False, True)
    )
    assert first and last and not first & last


@pytest.mark.parametrize("every_frame", [False, True])
def test_a_stream_starts_again_after_a_cut(film, every_frame):
    stream = f2f.Forecaster.load(RUN).stream(every_frame=every_frame)
    made = {at: found for at, frame in enumerate(read_frames(film)[:40]) for found in stream.push(frame, at / 17)}
    assert {21, 39} <= made.keys()
    assert not made.keys() & set(range(23, 36))
    assert not {item.track for item in made[21].instances} & {item.track for item in made[39].instances}


@pytest.mark.parametrize("new", [1, 2, 3])
def test_four_frames_with_a_cut_give_the_same_whatever_came_before_it(new):
    forecaster, after = f2f.Forecaster.load(RUN), drive(1, new, rate=6)
    a, b = (forecaster.predict(drive(seed, 4 - new, rate=6) + after)[-1] for seed in (2, 3))
    assert np.array_equal(a.masks, b.masks)
    assert any(item.present for item in a)
    assert (a[0].score <= 0.25) == (new == 1)


def test_evaluate_leaves_out_windows_across_cuts_however_it_is_divided(film, monkeypatch):
    report = f2f.evaluate(RUN, film, methods="copy", workers=1)
    assert [(own["windows"], own["windows_across_cuts"]) for own in report.horizons.values()] == [(10, 6), (6, 8)]
    monkeypatch.setattr(scoring, "_PART_FRAMES", 2)
    assert f2f.evaluate(RUN, film, methods="copy", workers=1) == report


def test_baselines_learn_from_no_window_across_a_cut(film):
    run, random = Run.open(RUN), np.random.default_rng(0)
    dataset = VideoDataset(None, run.sampling, find_sequences(Pool(1), film, "", run.sampling, None, [1], {}), None)
    ends = {dataset.drawn(dataset.windows(1, targets=False), random)[-1][1] for _ in range(100)}
    assert ends == {*range(4, 8), *range(14, 20)}
