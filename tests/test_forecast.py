import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from official import official_scores
from pycocotools.coco import COCO
from support import RUN, cli, cli_json, flip_bit, needs, read_frames, tree, write_frames

import f2f
from f2f.evaluation import scoring


def test_predict_writes_the_forecasters_masks_as_coco_and_goes_past_the_end(videos, tmp_path):
    video = videos / "day 1/café.mp4"
    report = cli_json("predict", RUN, video, "--out", tmp_path, "--horizon", "mid")
    coco, frames = COCO(report["masks"]), read_frames(video)
    assert sorted(coco.imgs) == list(range(18, 58, 3))
    assert [image["id"] for image in coco.imgs.values() if image["past_end"]] == [51, 54, 57]
    assert (report["horizon_seconds"], len(read_frames(report["video"]))) == (pytest.approx(9 / 17, abs=0.01), 14)
    expected = f2f.Forecaster.load(RUN).predict(frames[12:22:3], steps=3)[-1]
    annotations = coco.imgToAnns[30]
    assert len(expected) > 1
    assert np.array_equal([coco.annToMask(annotation) for annotation in annotations], expected.masks)
    assert [coco.cats[annotation["category_id"]]["name"] for annotation in annotations] == [x.name for x in expected]


@pytest.mark.parametrize(("horizon", "computed"), [("mid", 17 - 4), ("short", 17)])
def test_predict_resumes_only_the_same_job_and_ends_the_same(videos, tmp_path, monkeypatch, horizon, computed):
    video, observe, seen, most = videos / "day 1/café.mp4", f2f.Forecaster.observe, [], 8

    def counted(self, frame):
        if len(seen) == most:
            raise KeyboardInterrupt
        seen.append(frame)
        return observe(self, frame)

    f2f.predict(RUN, video, tmp_path / "whole", horizon=horizon)
    monkeypatch.setattr(f2f.Forecaster, "observe", counted)
    with pytest.raises(KeyboardInterrupt):
        f2f.predict(RUN, video, tmp_path / "cut")
    (kept,) = (tmp_path / "cut").glob(".unfinished*")
    kept.write_bytes(kept.read_bytes()[:-9])  # the fifth forecast was half written
    seen, most = [], None
    f2f.predict(RUN, video, tmp_path / "cut", horizon=horizon)
    assert len(seen) == computed
    assert tree(tmp_path / "cut") == tree(tmp_path / "whole")


def test_masks_come_back_at_the_sources_size(videos):
    forecaster, frames = f2f.Forecaster.load(RUN), read_frames(videos / "long.mp4")[12:22:3]
    (plain,) = forecaster.predict(frames, steps=1)
    forecaster.sampling = forecaster.sampling.model_copy(update={"max_size": 256})
    (large,) = forecaster.predict([frame.repeat(2, 0).repeat(2, 1) for frame in frames], steps=1)
    a, b = plain.masks[:2].any(0), large.masks[:, ::2, ::2]
    assert large.size == (256, 512)
    assert (a & b.any(0)).sum() / a.sum() > 0.85


@pytest.mark.parametrize(
    "frames",
    [
        [],
        [np.zeros((8, 8, 3), np.uint8)] * 3,
        [np.zeros((8, 8, 3))] * 4,
        [np.zeros((8, 8), np.uint8)] * 4,
        [np.zeros((n, 8, 3), np.uint8) for n in (8, 8, 8, 9)],
    ],
)
def test_frames_of_the_wrong_kind_are_refused(frames):
    with pytest.raises(f2f.F2FError, match="4 RGB uint8 frames"):
        f2f.Forecaster.load(RUN).predict(frames)


def test_predict_never_overwrites_its_input(videos, tmp_path):
    with pytest.raises(f2f.F2FError, match="another --out"):
        f2f.predict(RUN, shutil.copy(videos / "short.mp4", tmp_path / "forecast.mp4"), tmp_path)


def test_forecasts_beat_copying_against_true_labels(world):
    report = f2f.evaluate(RUN, world, methods="f2f,copy,oracle", truth=world, workers=1)
    assert [report.horizons[name]["windows"] for name in ("short", "mid")] == [10, 10]
    for scores in report.results.values():
        assert scores["copy"]["ap50"] < scores["f2f"]["ap50"] < scores["oracle"]["ap50"]
        assert sorted(scores["oracle"]["classes"]) == ["car", "person"]


def test_without_labels_the_detector_is_the_truth_and_says_so(videos, tmp_path):
    args = ("evaluate", RUN, videos / "day 1", "--methods", "oracle,copy", "--workers", 1, "--out", tmp_path)
    done = cli(*args)
    report = json.loads((tmp_path / "scores.json").read_text())
    assert "model-labelled" in report["truth"]
    assert "model-labelled" in done.stdout
    assert "0.53 s ahead, 11 windows" in done.stdout
    assert report["results"]["mid"]["oracle"]["ap"] == 100
    assert report["results"]["mid"]["copy"]["ap"] < report["results"]["short"]["copy"]["ap"] < 100


def test_copying_is_perfect_when_nothing_moves(videos, tmp_path):
    still = [read_frames(videos / "long.mp4")[20]] * 20
    write_frames(tmp_path / "still.mkv", still, codec="ffv1", rate=17)
    assert f2f.evaluate(RUN, tmp_path / "still.mkv", methods="copy", workers=1).results["mid"]["copy"]["ap"] == 100


@pytest.mark.slow
def test_cutting_a_clip_into_parts_changes_no_score(videos, monkeypatch):
    whole = f2f.evaluate(RUN, videos / "day 1", workers=1)
    monkeypatch.setattr(scoring, "_PART_FRAMES", 3)
    assert f2f.evaluate(RUN, videos / "day 1", workers=1) == whole


def test_an_evaluation_resumes_and_notices_damage_and_other_methods(world, tmp_path, monkeypatch):
    options, scored, score_part = (
        {"truth": world, "out": tmp_path, "workers": 1, "horizons": "short"},
        [],
        scoring.score_part,
    )

    def counted(plan, part):
        scored.append(part.source.name)
        if len(scored) == 4:
            raise KeyboardInterrupt
        return score_part(plan, part)

    monkeypatch.setattr(scoring, "score_part", counted)
    with pytest.raises(KeyboardInterrupt):
        f2f.evaluate(RUN, world, methods="copy", **options)
    flip_bit(tmp_path / ".f2f-scored-parts", at=0.15)
    assert f2f.evaluate(RUN, world, methods="copy", **options).horizons["short"]["windows"] == 10
    assert len(scored) == 4 + 8
    assert list(f2f.evaluate(RUN, world, methods="oracle", **options).results["short"]) == ["oracle"]
    f2f.evaluate(RUN, world, methods="oracle", **options | {"out": tmp_path / "fresh"})
    kept, fresh = ((folder / ".f2f-scored-parts").stat().st_size for folder in (tmp_path, tmp_path / "fresh"))
    assert kept == fresh


@needs("chromium")
@pytest.mark.slow
def test_the_report_is_whole_in_a_browser_and_a_clips_name_stays_text(videos, tmp_path):
    from playwright.sync_api import sync_playwright

    name = """<img src=x onerror="document.title='run'"> & 'é' {{ 1 + 1 }}"""
    clip = shutil.copy(videos / "day 1/café.mp4", tmp_path / f"{name}.mp4")
    report = f2f.evaluate(RUN, clip, methods="f2f,shift,copy", out=tmp_path / "out", workers=1)
    moved, requests = Path(report.page).rename(tmp_path / "alone.html"), []
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: requests.append(message.text))
        page.goto(moved.as_uri())
        assert set(page.locator("h3 b").all_inner_texts()) == {name}
        assert page.title() == "f2f: Forecast evaluation"
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert (len(widths), min(widths) > 500) == (1 + 2 * 3, True)
        assert page.locator("tbody td").first.inner_text().startswith(f"{report.results['short']['f2f']['ap50']:.1f}")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert requests == [moved.as_uri()]


def test_the_official_scorer_takes_the_export_and_agrees_with_evaluate(world, tmp_path):
    report = f2f.export(RUN, world, tmp_path / "out", split="val", horizon="short", workers=1)
    shutil.unpack_archive(report.archive, tmp_path / "unpacked")
    theirs = official_scores(tmp_path / "unpacked", sorted(world.glob("gtFine/val/*/*instanceIds.png")))
    ours = f2f.evaluate(RUN, world, methods="f2f", horizons="short", truth=world, workers=1).results["short"]["f2f"]
    assert theirs["ap50"] > 30
    assert (ours["ap"], ours["ap50"]) == pytest.approx((theirs["ap"], theirs["ap50"]), abs=1e-6)
    with pytest.raises(f2f.F2FError, match="other options"):
        f2f.export(RUN, world, tmp_path / "out", split="val", workers=1)


def test_it_says_when_a_clip_was_trained_on_or_is_too_short(store, videos, tmp_path):
    f2f.train(store, tmp_path / "run", steps=1, workers=1)
    with pytest.raises(f2f.SkippedError, match="horizon mid: It takes 7 frames") as raised:
        f2f.evaluate(tmp_path / "run", shutil.copy(videos / "short.mp4", tmp_path / "renamed.mp4"), workers=1)
    assert raised.value.report.trained_on == ["renamed"]
    assert list(raised.value.report.results) == ["short"]
