"""Tracks, streams, and the scores' tuning."""

import itertools
import json
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support import RUN_2, SIZE, read_frames

import f2f
from f2f.pipeline.detector.instances import Instance, Instances, Mask
from f2f.pipeline.detector.scoring import Truth
from f2f.prediction.confidence import Confidence
from f2f.prediction.tracks import Tracker, best_paths
from f2f.training import tuning


def thing(left, score=0.9, label=1, speed=0):
    return replace(Instance.around(label, "", score, Mask(20, left, np.ones((12, 12), bool))), velocity=(speed, 0))


def frame(*things):
    return Instances((64, 400), things)


def tracks(frames):
    return [[item.track for item in found] for found in frames]


@pytest.mark.parametrize("seed", range(10))
def test_each_path_is_the_best_of_those_that_are_left(seed):
    random = np.random.default_rng(seed)
    scores, used = np.where(random.random((3, 3, 3)) < 0.6, random.random((3, 3, 3)), -np.inf), set()
    paths = [
        list(enumerate(nodes, first))
        for first in range(3)
        for n in range(2, 5 - first)
        for nodes in itertools.product(range(3), repeat=n)
    ]

    def total(path):
        return -np.inf if used & set(path) else sum(scores[t, a, b] for (t, a), (_, b) in itertools.pairwise(path))

    for path in best_paths(list(scores)):
        assert path == max(paths, key=total)
        used |= set(path)
    assert max(map(total, paths)) == -np.inf


def test_ids_survive_speed_a_change_of_rank_a_gap_and_the_end_of_a_call():
    tracker, car = Tracker(), thing(200, label=2)
    first = tracker.extend([frame(thing(0, speed=30), car), frame(car, thing(30, speed=30))])
    assert tracks(first) in ([[1, 2], [2, 1]], [[2, 1], [1, 2]])
    runner, parked = tracks(first)[0]
    assert tracks(tracker.extend([frame(car)])) == [[parked]]
    assert tracks(tracker.extend([frame(thing(90, speed=30), thing(200))])) == [[runner, 3]]


@pytest.fixture(scope="module")
def forecaster():
    return f2f.Forecaster.load(RUN_2)


@pytest.fixture(scope="module")
def frames(videos):
    return read_frames(videos / "day 1/café.mp4")


def test_a_stream_gives_what_predict_gives_from_each_frames_features_once(forecaster, frames, monkeypatch):
    expected, observe, seen = forecaster.predict(frames[12:22:3]), forecaster.observe, []

    def watched(pixels):
        observation = observe(pixels)
        seen.append(weakref.ref(observation.pyramid[2]))
        return observation

    monkeypatch.setattr(forecaster, "observe", watched)
    stream = forecaster.stream(every_step=True)
    results = {index: stream.push(pixels, 100 + index / 17) for index, pixels in enumerate(frames[:31])}
    assert [index for index, forecasts in results.items() if forecasts] == list(range(9, 31, 3))
    assert (len(seen), sum(reference() is not None for reference in seen)) == (11, 4)
    assert [forecast.time for forecast in results[21]] == pytest.approx([100 + index / 17 for index in (24, 27, 30)])
    for forecast, found in zip(results[21], expected, strict=True):
        assert len(found) == len(forecast.instances) > 1
        assert (forecast.instances.masks != found.masks).sum() <= 5
    best = results[21][1].instances[0]
    assert max(results[24][0].instances, key=lambda item: item.mask.iou(best.mask)).track == best.track


@pytest.mark.parametrize(("rate", "step"), [(2, 1), (10, 2), (25, 4), (30, 5)])
def test_a_stream_picks_frames_a_step_apart_at_any_rate(forecaster, rate, step):
    stream, blank = forecaster.stream(steps=2), np.zeros((33, 47, 3), np.uint8)
    times = {n: item.time for n in range(4 * step + 1) for item in stream.push(blank, n / rate)}
    assert times == pytest.approx({3 * step: 5 * step / rate, 4 * step: 6 * step / rate})


def test_a_stream_can_forecast_from_every_frame_and_starts_again_after_a_break(forecaster, frames):
    stream = forecaster.stream(every_frame=True)
    counts = [len(stream.push(pixels, index / 17)) for index, pixels in enumerate(frames[:13])]
    (last,) = stream.push(frames[13], 13 / 17)
    assert (counts[:8], counts[9:]) == ([0] * 8, [1] * 4)
    assert (last.instances.masks != forecaster.predict(frames[4:14:3])[-1].masks).sum() <= 5
    assert stream.push(frames[14], 9) == stream.push(frames[15][:64], 9.2) == []
    with pytest.raises(f2f.F2FError, match="must rise"):
        stream.push(frames[16], 9.2)


def test_predict_keeps_an_objects_id_through_the_video(videos, tmp_path):
    f2f.predict(RUN_2, videos / "day 1/café.mp4", tmp_path, horizon="short")
    annotations = json.loads((tmp_path / "forecast.json").read_text())["annotations"]
    pairs = [(item["track_id"], item["image_id"]) for item in annotations]
    assert len(set(pairs)) == len(pairs)
    assert np.bincount([track for track, _ in pairs]).max() >= 12  # of 14 frames, linked nine at a time


def test_tuning_finds_the_reach_and_ranks_doubtful_forecasts_lower():
    def trial(doubt, off):
        found = frame(thing(100, speed=10))
        return tuning._Trial(3, found, [doubt], Truth([found[0].mask.moved(6 + off, 0)]))

    trials = [trial(1, 0)] * 80 + [trial(9, 40)] * 40
    assert tuning._best_reach(trials) == pytest.approx(1.2)
    assert tuning._best_reach(trials[:9]) == 1
    fitted = Confidence(weights="", reach=1.2, coefficients=tuning._coefficients(trials, 1.2), windows=0, seconds=0)
    sure, doubtful = fitted.applied(frame(thing(0, 0.95, speed=12), thing(50, 0.9, speed=12)), [9, 1], 3)
    assert (sure.mask.left, sure.score > 0.7, doubtful.score < 0.3, doubtful.present) == (50, True, True, True)


def test_the_forecast_beats_optical_flow(world):
    scores = f2f.evaluate(RUN_2, world, methods="f2f,shift,warp,copy", horizons="mid", truth=world, workers=1).results[
        "mid"
    ]
    forecast, shift, warp, copy = (own["ap50"] for own in scores.values())
    assert forecast > max(shift, warp)
    assert min(shift, warp) > 1.5 * copy


def test_damaged_confidence_is_named(tmp_path):
    run = shutil.copytree(RUN_2, tmp_path / "run")
    (run / "confidence.json").write_text("{}")
    with pytest.raises(f2f.DamagedError, match=r"confidence\.json"):
        f2f.Forecaster.load(run).predict([np.zeros((*SIZE, 3), np.uint8)] * 4)
