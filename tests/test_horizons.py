"""The horizon that is asked for is the one that is given."""

import json

import numpy as np
import pytest
from support import RUN, SIZE, drive, write_frames

import f2f
from f2f.inference.horizon import Horizon
from f2f.pipeline.sources.timeline import FrameRef, Timeline
from f2f.synthetic.render import render
from f2f.synthetic.world import CAR, Actor, Camera, Street

CROSSING = Street(Camera(0, 0, 0, 0), [Actor(CAR, (-4, 14), (3, 0), (4, 1.5, 1.8), ((200, 30, 30),) * 2)], [], [], 1)
PIXELS_A_SECOND = 3 * 0.8 * SIZE[1] / 14


def centre(instances):
    return (instances[0].box[0] + instances[0].box[2]) / 2


@pytest.fixture(scope="module")
def forecaster():
    return f2f.Forecaster.load(RUN)


@pytest.mark.parametrize("gap", [0.1, 0.2, 0.45])
def test_a_slow_stream_forecasts_the_time_and_the_place_that_were_asked_for(forecaster, gap):
    stream, frames = forecaster.stream(3, step_seconds=0.1), [render(CROSSING, n * gap, SIZE)[0] for n in range(4)]
    (forecast,) = [found for n, frame in enumerate(frames) for found in stream.push(frame, n * gap)]
    moved = centre(forecast.instances) - centre(forecaster.detect(forecaster.observe(frames[-1])))
    assert forecast.time == pytest.approx(3 * gap + 0.3)
    assert moved == pytest.approx(0.3 * PIXELS_A_SECOND, rel=0.3)
    assert forecast.instances[0].velocity[0] == pytest.approx(0.1 * PIXELS_A_SECOND, rel=0.3)


def test_steps_need_not_be_whole(forecaster):
    stream, frames = forecaster.stream(1.76, every_step=True), [render(CROSSING, n * 0.17, SIZE)[0] for n in range(4)]
    made = [found for n, frame in enumerate(frames) for found in stream.push(frame, n * 0.17)]
    assert [(found.step, found.time) for found in made] == [(1, pytest.approx(0.68)), (1.76, pytest.approx(0.8092))]
    one, two = map(centre, forecaster.predict(frames, 2))
    assert one < centre(made[1].instances) == centre(forecaster.predict(frames, 1.76)[1]) < two


@pytest.mark.parametrize("steps", [0, -1, float("nan"), float("inf"), "3", None])
def test_bad_steps_are_refused_at_once(forecaster, steps):
    with pytest.raises(f2f.F2FError, match="steps must be a number"):
        forecaster.stream(steps)


@pytest.fixture(scope="module")
def run_by_frames(store, tmp_path_factory):
    """Its store took every second frame of video at 10 frames a second."""
    folder = tmp_path_factory.mktemp("by-frames")
    write_frames(folder / "a.mp4", drive(0, 14, rate=10), rate=10)
    f2f.extract(folder / "a.mp4", folder / "s", like=store, frame_step=2, workers=1)
    f2f.train(folder / "s", folder / "run", steps=1, workers=1)
    return folder / "run"


@pytest.mark.parametrize(("rate", "frames_ahead"), [(2, 1), (12, 7), (30, 18)])
def test_a_run_keeps_its_step_time_at_other_frame_rates(run_by_frames, tmp_path, rate, frames_ahead):
    frames = drive(1, max(round(1.4 * rate), 5), rate)
    report = f2f.predict(run_by_frames, write_frames(tmp_path / "a.mp4", frames, rate=rate), tmp_path)
    images = json.loads((tmp_path / "forecast.json").read_text())["images"]
    assert report.horizon_seconds == pytest.approx(0.6, abs=0.02)
    assert {image["frame"] - image["last_seen_frame"] for image in images} == {frames_ahead}
    stream = f2f.Forecaster.load(run_by_frames).stream()
    ahead = {n: found.time - n / rate for n, frame in enumerate(frames) for found in stream.push(frame, n / rate)}
    assert ahead == pytest.approx({image["last_seen_frame"]: 0.6 for image in images})


@pytest.mark.parametrize("seed", range(20))
def test_each_forecast_has_a_later_frame_of_its_own_at_any_variable_rate(seed):
    random = np.random.default_rng(seed)
    step = int(random.integers(1, 6))
    frames = random.integers(1, 2 * step + 1, 30).cumsum().tolist()
    timeline = Timeline(tuple(map(FrameRef, frames)), frames[-1] + 1, SIZE, SIZE, step, random.uniform(0.1, 0.6))
    targets = Horizon.of(int(random.choice([1, 3, 9])), 0.17, timeline).targets(timeline)
    assert (np.diff(targets) > 0).all()
    assert (np.array(targets) > frames).all()
