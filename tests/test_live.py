"""Tracks, streams, and score calibration."""

import itertools
import json
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support import RUN, SHARED, SIZE, needs_shared, read_frames, write_frames

import f2f
from f2f.core.instances import Instance, Instances, Mask
from f2f.core.matching import Truth
from f2f.inference import score_calibration, score_fitting
from f2f.inference.mask_motion import FlowField, MovedInstance, fused_mask
from f2f.inference.tracking import Tracker, best_paths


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
    return f2f.Forecaster.load(RUN)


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
    stream = forecaster.stream(step_seconds=3 / 17, every_step=True)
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
    assert times == pytest.approx({n: n / rate + 2 * 0.17 for n in (3 * step, 4 * step)})


def test_a_stream_can_forecast_from_every_frame_and_starts_again_after_a_break(forecaster, frames):
    stream = forecaster.stream(step_seconds=3 / 17, every_frame=True)
    counts = [len(stream.push(pixels, index / 17)) for index, pixels in enumerate(frames[:13])]
    (last,) = stream.push(frames[13], 13 / 17)
    assert (counts[:8], counts[9:]) == ([0] * 8, [1] * 4)
    assert (last.instances.masks != forecaster.predict(frames[4:14:3])[-1].masks).sum() <= 5
    assert stream.push(frames[14], 9) == stream.push(frames[15][:64], 9.2) == []
    with pytest.raises(f2f.F2FError, match="must rise"):
        stream.push(frames[16], 9.2)


def test_predict_keeps_an_objects_id_through_the_video(videos, tmp_path):
    f2f.predict(RUN, videos / "day 1/café.mp4", tmp_path, horizon="short")
    annotations = json.loads((tmp_path / "forecast.json").read_text())["annotations"]
    pairs = [(item["track_id"], item["image_id"]) for item in annotations]
    assert len(set(pairs)) == len(pairs)
    assert np.bincount([track for track, _ in pairs]).max() >= 12  # of 14 frames, linked nine at a time


def test_calibration_scales_only_an_objects_own_motion():
    near, far = thing(100, speed=30), thing(100, speed=40)  # 20 pixels a step are the camera's
    moves = [score_fitting._Moves([(near, far)], 3, Truth([near.mask.moved(6, 0)]))] * 120
    assert score_fitting._best_gain(moves) == pytest.approx(1.2)
    assert score_fitting._best_gain(moves[:9]) == 1


def test_calibration_ranks_doubtful_forecasts_lower():
    def candidates(*things):
        return score_calibration.alone([MovedInstance(*pair) for pair in things], 3, (64, 400))

    sure, lost = (
        score_fitting._rows(candidates((thing(100), sigma)), Truth([thing(at).mask]))
        for sigma, at in ((1, 100), (9, 140))
    )
    fitted = score_fitting._coefficients(80 * sure + 40 * lost, score_calibration.PRIOR[: score_calibration.FEATURES])
    first, second = score_calibration.scored(candidates((thing(30, 0.95), 9), (thing(50), 1)), fitted, (64, 400))
    assert (first.mask.left, first.score > 0.7, second.score < 0.3, second.present) == (50, True, True, True)


@pytest.mark.parametrize("seed", range(5))
def test_a_carried_mask_follows_a_zoom_and_a_pan(seed):
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:160, :240] + 0.5
    scale, shift = random.uniform(0.7, 1.4), random.uniform(-20, 20, 2)
    planes = np.stack([(scale - 1) * (x - 120) + shift[0], (scale - 1) * (y - 80) + shift[1], 0 * x + 3])

    def ellipse(x, y):
        return Mask.from_full(np.hypot((x - 110) / 40, (y - 85) / 25) < 1)

    found = Instances((160, 240), (Instance.around(1, "", 0.9, ellipse(x, y)),))
    ((item, sigma, *_),) = FlowField(planes.reshape(3, 40, 4, 60, 4).mean((2, 4)), 4, steps=2).moves(found).warped()
    assert item.mask.iou(ellipse((x - 120 - shift[0]) / scale + 120, (y - 80 - shift[1]) / scale + 80)) > 0.96
    assert (sigma, *item.velocity) == pytest.approx([3, *(shift + (scale - 1) * np.array([-10, 5])) / 2], abs=0.2)


def test_hedging_keeps_a_sure_mask_and_raises_the_expected_iou_of_a_doubtful_one():
    mask = Mask(50, 50, np.ones((40, 14), bool))
    assert fused_mask([mask], [1], 0).iou(mask) == 1
    futures = [mask.moved(x, y) for x, y in np.random.default_rng(0).normal(0, 5, (500, 2))]
    plain, hedge = (np.mean([guess.iou(true) for true in futures]) for guess in (mask, fused_mask([mask], [1], 5)))
    assert hedge > plain + 0.005


def present(forecast, warped):
    """The left edges of the objects that are present, to the nearest ten pixels, and how many instances there are."""
    found = score_calibration.merged(
        score_calibration.blended(forecast, warped, 3, (64, 400)), score_calibration.PRIOR, (64, 400), 100
    )
    return sorted(round(item.box[0], -1) for item in found if item.present), len(found)


def test_an_object_that_was_seen_stays_present_however_unsure_its_place():
    match, lost, faint = (MovedInstance(thing(*args), 9) for args in ((21, 0.9), (101, 0.8), (200, 0.1)))
    assert present([MovedInstance(thing(20, 0.3), 9)], [match, lost, faint]) == ([20, 100], 2)


def test_an_unsure_forecast_of_what_was_never_seen_is_not_present():
    assert present([MovedInstance(thing(20, 0.9), 30)], []) == ([], 1)


def test_an_object_that_leaves_or_is_hidden_is_not_present():
    van = Instance.around(2, "van", 0.99, Mask(10, 90, np.ones((40, 60), bool)))
    leaving, hidden = MovedInstance(thing(388), 1, in_view=0.1), MovedInstance(thing(110), 1)
    assert present([MovedInstance(van, 1)], [MovedInstance(van, 1), leaving, hidden]) == ([90], 3)


def test_stacked_duplicates_become_one_and_neighbours_stay_two():
    part = Instance.around(1, "", 0.7, Mask(20, 100, np.ones((5, 12), bool)))
    seen = [
        MovedInstance(item, 0) for item in (thing(100), thing(101, 0.8), thing(100, 0.6, label=2), part, thing(110))
    ]
    assert present(seen, seen) == ([100, 110], 4)


@needs_shared
@pytest.mark.slow
def test_every_pedestrian_in_plain_view_is_in_the_forecast(tmp_path):
    video, detector = SHARED / "street/val/plaza-3.mp4", SHARED / "detector/street.safetensors"
    frames = read_frames(video)[27:46:3]
    write_frames(tmp_path / "walk.mp4", frames, rate=3)
    f2f.extract(tmp_path / "walk.mp4", tmp_path / "s", detector=detector, workers=1)
    f2f.train(tmp_path / "s", tmp_path / "run", steps=2, workers=1)
    forecaster = f2f.Forecaster.load(tmp_path / "run")
    seen, forecast = forecaster.detect(forecaster.observe(frames[3])), forecaster.predict(frames[:4])[-1]
    assert [sum(item.present and item.name == "person" for item in found) for found in (seen, forecast)] == [6, 6]


def test_the_forecast_beats_optical_flow(world):
    scores = f2f.evaluate(RUN, world, methods="f2f,shift,warp,copy", horizons="mid", truth=world, workers=1).results[
        "mid"
    ]
    forecast, shift, warp, copy = (own["ap50"] for own in scores.values())
    assert forecast > max(shift, warp)
    assert min(shift, warp) > 1.5 * copy


def test_damaged_confidence_is_named(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    (run / "confidence.json").write_text("{}")
    with pytest.raises(f2f.DamagedError, match=r"confidence\.json"):
        f2f.Forecaster.load(run).predict([np.zeros((*SIZE, 3), np.uint8)] * 4)
