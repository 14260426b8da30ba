"""Linking detections, continuing their tracks, and the object model that corrects those."""

import math
import shutil
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import RUN, flip_bit, read_frames

import f2f
from f2f.core.instances import Instance, Instances, Mask
from f2f.core.windows import FrameRange
from f2f.inference.mask_motion import Moves
from f2f.inference.objects import examples, flow, training
from f2f.inference.objects.extrapolation import MOVE, History, extended
from f2f.inference.objects.guide import Guide
from f2f.inference.objects.network import FILE, MEMBERS, STEPS, Inputs, ObjectModel
from f2f.inference.objects.tracks import Links, Tracks
from f2f.trainer.run import Run

SIZE = (240, 640)


def box(x, y, width, height, score=0.9):
    left, top, right, bottom = (round(v) for v in (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return Instance.around(1, "", score, Mask(top, left, np.ones((bottom - top, right - left), bool)))


def linked(*paths, size=SIZE):
    """Each path has an (x, y, width, height) for each frame, or None. The optical flow is exact."""
    frames = [Instances.of(size, [box(*own) for own in boxes if own is not None]) for boxes in zip(*paths)]
    links = []
    for at, (before, found) in enumerate(pairwise(frames)):
        velocities = np.zeros((*size, 2), np.float32)
        for old, new in (path[at : at + 2] for path in paths):
            if old is not None and new is not None:
                window = box(*new).mask.window
                offsets = np.dstack(np.mgrid[window][::-1]) + 0.5 - new[:2]
                velocities[window] = np.subtract(new[:2], old[:2]) + offsets * (1 - old[2] / new[2])
        links.append(Links.by_optical_flow(found, before, velocities))
    return links


def straight(x, y, speed, frames=4, side=24):
    return [(x + speed * t, y, side, side) for t in range(frames)]


@pytest.mark.parametrize("seed", range(8))
def test_a_tracker_follows_what_a_pinhole_camera_sees_of_steady_motion(seed):
    random = np.random.default_rng(seed)
    across, sideways, nearing = random.uniform(-3, 3), random.uniform(-0.3, 0.3), random.uniform(0.8, 1.2)
    path = [
        (320 + 400 * (across + sideways * t) / depth, 100 + 400 / depth, 800 / depth, 600 / depth)
        for t, depth in enumerate(16 - nearing * np.arange(7))
    ]
    (forecast,) = extended(Tracks.of(linked(path[:4])), 3)
    in_the_picture = box(*(np.array(path[3]) + 3 * np.subtract(path[3], path[2])))
    assert forecast.mask.iou(true := box(*path[6]).mask) > max(0.8, in_the_picture.mask.iou(true))


def test_objects_that_swap_places_keep_their_tracks_and_a_new_one_has_no_past():
    new = [None, None, None, (500, 200, 24, 24)]
    tracks = Tracks.of(linked(straight(100, 100, 40), straight(300, 126, -40), new))
    np.testing.assert_array_equal(
        tracks.shapes[..., 0], [[220, 180, 140, 100], [180, 220, 260, 300], [500] + [np.nan] * 3]
    )


def test_a_steady_track_is_surer_than_an_erratic_one_and_a_young_one():
    erratic = [(x, 120, 24, 24) for x in (100, 125, 115, 130)]
    found = extended(Tracks.of(linked(erratic, [None, None, *straight(120, 200, 10, 2)], straight(100, 40, 10))), 3)
    assert [round(item.box[1], -1) for item in found] == [30, 190, 110]
    assert all(item.present for item in found)


def smooth_codes(seed):
    noise = torch.randn(1, 16, 8, 16, generator=torch.Generator().manual_seed(seed))
    return F.interpolate(noise, (60, 160), mode="bicubic")


@pytest.mark.parametrize("seed", range(4))
def test_registration_finds_a_shift_and_a_growth_to_a_fraction_of_a_cell(seed):
    random, older = np.random.default_rng(seed), smooth_codes(seed)
    (x, y), growth = random.uniform(-6, 6, 2), random.uniform(-0.1, 0.1)
    points = flow.points_of(Instances.of(SIZE, [box(300, 120, 80, 60)]))
    pixels = 4 * (np.dstack(np.mgrid[:60, :160][::-1]) + 0.5)
    origins = pixels - (x, y) - growth * (pixels - points[0].mean(0))
    newer = flow.sampled(older, torch.from_numpy(origins / 4).float()).permute(2, 0, 1)[None]
    (found,) = flow.registered(newer, older, 4, points, np.zeros((1, 1, 3)))
    assert found[:2] == pytest.approx([x, y], abs=0.1)
    assert found[2] == pytest.approx(growth, abs=0.005)


def test_an_object_that_outruns_the_dense_flow_is_still_linked():
    older, newer = torch.zeros(2, 1, 16, 60, 160)
    older[..., 20:28, 40:48] = newer[..., 20:28, 58:66] = smooth_codes(0)[..., :32:4, :32:4]
    found, before = (Instances.of(SIZE, [box(x, 96, 32, 32)]) for x in (248, 176))
    links = Links.by_codes(found, before, (newer, older), torch.zeros(1, 3, 60, 160), 4)
    assert (links.partners.tolist(), links.flows[0, 0]) == ([0], pytest.approx(72, abs=0.5))


@pytest.mark.parametrize("coarser", [1, 4])
def test_cells_follow_the_object_that_they_are_near_and_others_keep_their_flow(coarser):
    found, cell = Instances.of(SIZE, [box(104, 104, 48, 48), box(504, 104, 48, 48, 0.8)]), 4 * coarser
    centres, shifts = np.array([[104, 104], [504, 104]]), np.array([[32, 0], [-16, 8]])
    moves = Moves(found, 1, centres, shifts, np.ones((2, 2)), np.array([4, 8]), np.zeros((2, 0)))
    led = cell * Guide(found, 4).redirected(torch.ones(1, 3, 240 // cell, 640 // cell), moves, coarser)[0]
    at = [led[:, 104 // cell, x // cell].tolist() for x in (104, 130, 304, 504)]
    assert at == [[32, 0, 4], [32, 0, 4], [cell] * 3, [-16, 8, 8]]


def busy_model():
    model = ObjectModel(16)
    model.layers[-1].data.normal_(generator=torch.Generator().manual_seed(0))
    return model


def test_the_object_model_starts_as_constant_velocity_and_treats_a_mirror_image_alike():
    paths = [straight(100, 100, 12), straight(178, 110, -6), straight(20, 200, 2)]
    mirrored = [[(640 - x, *rest) for x, *rest in path] for path in paths]
    inputs, reflected = (Inputs.of(Tracks.of(linked(*own))) for own in (paths, mirrored))
    assert not ObjectModel(16).corrections(inputs).any()
    one, other = (busy_model().corrections(own) for own in (inputs, reflected))
    assert one.abs().mean() > 0.05
    torch.testing.assert_close(one, other * torch.tensor([-1, 1, 1, 1, 1, 1]), atol=0.02, rtol=0.02)


def test_the_object_model_sees_the_same_at_three_times_the_resolution():
    paths = [straight(100, 100, 12), straight(150, 160, -6)]
    small = Inputs.of(Tracks.of(linked(*paths)))
    large = Inputs.of(Tracks.of(linked(*(3 * np.array(paths)), size=(720, 1920))))
    torch.testing.assert_close(small, large, atol=0.01, rtol=0.01)


def examples_where(future_pace, stretches=16):
    """Objects go steadily for four frames, and then on at `future_pace(stretch)` times that speed."""
    parts, random = [], np.random.default_rng(0)
    for stretch in range(stretches):
        times = [-3, -2, -1, 0, *(future_pace(stretch) * np.array(STEPS))]
        places = [(x, y, random.uniform(-8, 8)) for x in range(80, 640, 120) for y in (40, 120, 200)]
        links = linked(*([(x + speed * t, y, 24, 24) for t in times] for x, y, speed in places))
        steady = History.of(Tracks.of(links[:3])).outlook(STEPS)[..., MOVE]
        parts += examples._windows(links, [steady], stretch, stretch % MEMBERS)
    return examples.Examples.joined(parts)


def test_it_learns_that_objects_slow_down(monkeypatch):
    monkeypatch.setattr(training, "_EPOCHS", 60)
    seen = examples_where(lambda _: 0.3)
    model, steady = training.trained(seen, 16, 0, None, math.inf), seen.by_cells
    corrected = steady + model.shares[:, :1] * training.held_out(model, seen)[..., MOVE]
    assert (corrected - seen.moves).abs().mean() < 0.5 * (steady - seen.moves).abs().mean()


def test_a_correction_is_trusted_only_as_far_as_it_helps_on_held_out_video():
    seen = examples_where(lambda stretch: 0.3 if stretch < 2 else 1)
    slowing = -0.7 * seen.by_cells
    assert not training.best_shares(seen, slowing)[-1].any()
    assert training.best_shares(seen, seen.moves - seen.by_cells)[-1, 0] >= 0.75


def test_no_member_learns_from_its_own_fold():
    for batch in islice(training._batches(examples_where(lambda _: 1, 4), torch.Generator().manual_seed(0)), 3):
        assert [set(range(MEMBERS)) - set(row.tolist()) for row in batch.fold] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("clips", [1, 3, 9])
def test_stretches_hold_each_window_once_and_folds_hold_whole_clips_if_they_can(clips):
    shots = [FrameRange(str(at), start, start + 30 + 40 * at) for at in range(clips) for start in (0, 500)]
    parts = examples.stretches(shots, seed=0)
    windows = sorted((part.shot, last) for part in parts for last in part.last_frames)
    assert windows == [(shot, last) for shot in shots for last in range(shot.start + 3, shot.stop - 1)]
    assert {part.fold for part in parts[:MEMBERS]} == set(range(MEMBERS))
    assert (len({(part.shot.clip, part.fold) for part in parts}) == clips) == (clips >= MEMBERS)


@pytest.fixture(scope="module")
def finished(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("objects") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_FEWEST_OBJECTS", 10)
        patch.setattr("f2f.trainer.level._VALIDATION_BATCHES", 1)
        f2f.train(store, path, steps=1, workers=1)
    return path


def test_a_damaged_or_lost_object_model_is_named_and_made_again(store, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    for harm in (flip_bit, lambda path: path.unlink()):
        harm(run / FILE)
        with pytest.raises(f2f.F2FError, match=FILE):
            f2f.Forecaster.load(run)
        f2f.train(store, run, workers=1)
        assert (run / FILE).read_bytes() == (finished / FILE).read_bytes()


def test_interrupted_tracking_goes_on_where_it_stopped(store, finished, tmp_path, monkeypatch):
    run, opened, calls = Run.open(finished), f2f.FeatureStore.open(store), []
    monkeypatch.setattr(Run, "finest", run.finest.model_copy(update={"steps": None}))
    forecaster, parts = (
        f2f.Forecaster(run, stage="levels"),
        examples.Stretch(opened.shots(["long"])[0], range(3, 9), 0).cut(2),
    )

    def counted(*args):
        calls.append(args[-1])
        return examples.examples_of(*args)

    monkeypatch.setattr(training, "examples_of", counted)
    with f2f.core.resume.resume_log(tmp_path / "log") as log:
        first = training.collect(forecaster, opened, parts, log, deadline=0)
    with f2f.core.resume.resume_log(tmp_path / "log") as log:
        whole = training.collect(forecaster, opened, parts, log, deadline=math.inf)
    assert calls == [0, 1, 2]
    torch.testing.assert_close(whole.rows(whole.stretch == 0), first)


def test_a_stream_with_an_object_model_gives_what_predict_gives(finished, videos):
    frames, forecaster = read_frames(videos / "long.mp4")[:15:3], f2f.Forecaster.load(finished)
    stream = forecaster.stream(steps=2.5, step_seconds=1)
    ((last,), expected) = (
        [stream.push(frame, at) for at, frame in enumerate(frames)][-1],
        forecaster.predict(frames, 2.5),
    )
    assert len(last.instances) == len(expected[-1]) > 1
    assert (last.instances.masks != expected[-1].masks).sum() <= 5


@pytest.mark.slow
def test_the_rivals_beat_optical_flow_and_use_nothing_that_was_learned(world, tmp_path):
    def scores(run, methods):
        report = f2f.evaluate(run, world, methods=methods, horizons="mid", truth=world, workers=1)
        return [own["ap50"] for own in report.results["mid"].values()]

    untrained, track, shift = scores(RUN, "untrained,track,shift")
    assert min(untrained, track) > shift
    f2f.extract(world, tmp_path / "store", like=RUN / "store", workers=1)
    f2f.train(tmp_path / "store", tmp_path / "run", steps=1, workers=1)
    assert scores(tmp_path / "run", "untrained") == [untrained]
