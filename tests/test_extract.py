import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DETECTOR, FPN, SIZE, cli, read_frames, tree, write_frames

import f2f
from f2f.core import hardware
from f2f.core.files import Folder
from f2f.pipeline.calibration import agreement
from f2f.pipeline.calibration.spot_check import sufficient_setting
from f2f.pipeline.detectors.boxes import Boxes
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights


def extract(*args, **options):
    return f2f.extract(*args, workers=1, **options)


def uncompressed(frame, level):
    return ResNetFPN(load_weights(DETECTOR), torch.float32)(frame)[level][0].cpu()


@pytest.mark.parametrize("level", [2, 5])
def test_stored_features_are_those_of_the_frame_they_name(store, videos, level):
    features, frames = f2f.FeatureStore.open(store), read_frames(videos / "long.mp4")
    assert features.clips == ["day 1/café", "long", "short"]
    assert features.frames("long") == list(range(0, 119, 3))
    for index in (0, 27, 117):
        stored = features.read("long", index, level)
        assert (stored.shape, stored.dtype) == ((32, SIZE[0] >> level, SIZE[1] >> level), torch.float32)
        candidates = [at for at in (index - 3, index, index + 1) if at >= 0]
        assert min(candidates, key=lambda at: (uncompressed(frames[at], level) - stored).norm()) == index


def test_calibration_records_an_agreement_that_meets_the_target(store):
    about = f2f.store.info(store)
    assert about.agreement["ap50"] >= 99
    assert about.agreement["ap"] >= 88
    assert about.bytes == sum(map(len, tree(store).values())) - DETECTOR.stat().st_size
    assert about.ratio > 5


@pytest.mark.slow
def test_quality_trades_size_for_agreement(store, videos, tmp_path):
    extract(videos, tmp_path / "s", like=store, quality="small")
    small, standard = f2f.store.info(tmp_path / "s"), f2f.store.info(store)
    assert small.bytes < standard.bytes
    assert 80 <= small.agreement["ap"] < standard.agreement["ap"]


def test_agreement_outranks_size(videos, tmp_path, monkeypatch):
    monkeypatch.setitem(agreement.TARGETS, "standard", agreement.Target(101, 101))
    extract(videos / "day 1", tmp_path / "s", detector=DETECTOR)
    assert f2f.store.info(tmp_path / "s").codec == "float16"


@pytest.mark.slow
def test_a_detector_that_bfloat16_upsets_runs_in_float32(videos, tmp_path, monkeypatch):
    def upset(self, frame):
        return real(self, frame if self.dtype == torch.float32 else frame // 2)

    real = ResNetFPN.trunk
    monkeypatch.setattr(hardware, "fast_dtype", lambda: torch.bfloat16)
    monkeypatch.setattr(ResNetFPN, "trunk", upset)
    extract(videos / "day 1", tmp_path / "s", detector=DETECTOR)
    store, expected = f2f.FeatureStore.open(tmp_path / "s"), uncompressed(read_frames(videos / "day 1/café.mp4")[0], 3)
    assert store.manifest.calibration.needs_float32
    assert store.manifest.calibration.setting
    assert (store.read("café", 0, 3) - expected).norm() < 0.25 * expected.norm()


def test_footage_without_objects_gets_a_store_that_claims_no_agreement(tmp_path):
    write_frames(tmp_path / "grey.mp4", [np.full((64, 96, 3), 120, np.uint8)] * 30)
    extract(tmp_path / "grey.mp4", tmp_path / "s", detector=DETECTOR)
    assert f2f.store.info(tmp_path / "s").agreement is None


def test_a_night_clip_added_later_is_coded_more_finely(own_store, videos, tmp_path):
    write_frames(tmp_path / "night.mp4", [frame // 4 for frame in read_frames(videos / "short.mp4")], rate=17)
    extract(tmp_path / "night.mp4", own_store)
    store = f2f.FeatureStore.open(own_store)
    assert store.record("night").blocks[0].setting.step < store.manifest.calibration.setting.step


def test_a_clip_that_the_kept_codes_serve_badly_gets_more(store, videos):
    header = f2f.FeatureStore.open(store).header
    setting = header.manifest.calibration.setting.model_copy(update={"codes": 4})
    calibration = header.manifest.calibration.model_copy(update={"setting": setting, "model_codes": 4})
    codes = ResNetFPN(load_weights(DETECTOR), torch.float32, header.basis)(read_frames(videos / "long.mp4")[0])
    assert sufficient_setting(codes, Boxes(np.zeros((0, 4)), np.zeros(0), SIZE, FPN), setting, calibration).codes > 4


def test_running_again_does_only_what_is_missing(own_store, videos):
    before = tree(own_store)
    assert extract(videos, own_store, detector=DETECTOR).frames == 0
    (own_store / "index/short.json").unlink()
    report = extract(videos, own_store)
    assert (report.extracted, report.frames) == (["short"], 6)
    assert tree(own_store) == before


def test_moved_sources_are_recognised_and_changed_ones_extracted_again(own_store, videos, tmp_path):
    moved = shutil.copytree(videos, tmp_path / "moved")
    assert extract(moved, own_store).frames == 0
    old = f2f.FeatureStore.open(own_store).record("short").folder
    times = (moved / "short.mp4").stat()
    shutil.copy(videos / "day 1/café.mp4", moved / "short.mp4")
    os.utime(moved / "short.mp4", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert extract(moved, own_store).extracted == ["short"]
    store = f2f.FeatureStore.open(own_store)
    assert torch.equal(store.read("short", 48, 3), store.read("day 1/café", 48, 3))
    assert not (own_store / old).exists()


def test_two_sources_with_one_name_both_stay(own_store, videos, tmp_path):
    before = f2f.FeatureStore.open(own_store).record("long")
    others = [tmp_path / "a/long.mp4", tmp_path / "b/LONG.mp4"]
    for path, original in zip(others, ("short.mp4", "day 1/café.mp4")):
        path.parent.mkdir()
        shutil.copy(videos / original, path)
    assert extract(others, own_store).extracted == ["LONG~3", "long~2"]
    assert extract([*reversed(others), videos], own_store).frames == 0
    assert f2f.FeatureStore.open(own_store).record("long") == before


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"frame_step": 2}, "frame step 0.17 s, not 2 frames"),
        ({"max_size": 128}, "max size 2048, not 128"),
        ({"codec": "float16"}, "codec auto, not float16"),
    ],
)
def test_other_options_are_refused_by_name(own_store, videos, options, named):
    before = tree(own_store)
    with pytest.raises(f2f.F2FError, match=named):
        extract(videos, own_store, **options)
    assert tree(own_store) == before


def test_weights_are_compared_by_hash_not_by_name(own_store, videos, tmp_path):
    assert extract(videos, own_store, detector=shutil.copy(DETECTOR, tmp_path / "renamed.safetensors")).frames == 0
    weights = load_weights(DETECTOR)
    weights.tensors["rpn.head.cls_logits.bias"] += 1
    (tmp_path / DETECTOR.name).write_bytes(Weights(weights.architecture, weights.tensors).to_file().to_bytes())
    with pytest.raises(f2f.F2FError, match="detector weights"):
        extract(videos, own_store, detector=tmp_path / DETECTOR.name)


@pytest.mark.parametrize("codec", ["auto", "float16"])
def test_like_reuses_the_detector_and_the_basis(store, videos, tmp_path, codec):
    extract(videos / "short.mp4", tmp_path / "s", like=store, codec=codec)
    new, old = f2f.FeatureStore.open(tmp_path / "s"), f2f.FeatureStore.open(store)
    assert (new.manifest.basis, new.manifest.detector) == (old.manifest.basis, old.manifest.detector)
    codes = old.codes("short", 4, 0, 6, 8)
    assert (new.codes("short", 4, 0, 6, 8) - codes).norm() <= (0.3 if codec == "float16" else 0) * codes.norm()


def test_large_frames_are_shrunk(store, videos, tmp_path):
    extract(videos / "short.mp4", tmp_path / "s", like=store, max_size=128)
    assert f2f.FeatureStore.open(tmp_path / "s").read("short", 0, 2).shape == (32, 16, 32)


def test_bad_inputs_are_each_named_and_the_good_clips_kept(store, videos, tmp_path):
    folder = tmp_path / "in"
    (tmp_path / "nothing").mkdir()
    folder.mkdir()
    shutil.copy(videos / "short.mp4", folder / "good [red].mp4")
    (folder / "junk.mp4").write_text("not a video")
    write_frames(folder / "brief.mp4", read_frames(videos / "short.mp4")[:11], rate=17)
    paths = (folder, tmp_path / "nothing", tmp_path / "gone.mp4")
    done = cli("extract", *paths, "--store", tmp_path / "s", "--like", store, "--workers", 1)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    for message in (
        "junk.mp4: It cannot be decoded",
        "brief.mp4: It is too short",
        "nothing: It holds no videos",
        "gone.mp4: It does not exist",
    ):
        assert message in done.stderr
    assert f2f.FeatureStore.open(tmp_path / "s").clips == ["good [red]"]


def test_a_folder_of_other_things_is_never_written_to(videos, tmp_path):
    (tmp_path / "detector.safetensors").write_text("mine")
    with pytest.raises(f2f.F2FError, match="not a feature store"):
        extract(videos, tmp_path, detector=DETECTOR)
    assert tree(tmp_path) == {"detector.safetensors": b"mine"}


def test_a_second_writer_is_refused_but_readers_are_not(own_store, videos):
    with Folder(own_store).lock():
        with pytest.raises(f2f.F2FError, match="Another f2f process"):
            extract(videos, own_store)
        assert f2f.FeatureStore.open(own_store).read("long", 0, 2).any()


def test_it_says_what_is_to_come_and_stops_if_that_cannot_fit(store, videos, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "free_bytes", lambda _: 1000)
        with pytest.raises(f2f.F2FError, match=r"63 frames need about .* 1\.0 kB free"):
            extract(videos, tmp_path / "s", like=store)
    extract(videos, tmp_path / "s")
    assert "63 frames of 3 clips" in (said := capsys.readouterr().err)
    assert f"{sum(key.startswith(('clips/', 'index/')) for key in tree(tmp_path / 's')) - 1} files" in said


@pytest.mark.parametrize("failing", [0, 3, 11, 14, 31, 34, 45, 70])
def test_a_disk_that_fills_at_any_write_ends_in_an_equal_store(store, videos, tmp_path, monkeypatch, failing):
    writes, write_bytes = iter(range(failing)), Path.write_bytes

    def filling(path, data):
        if next(writes, None) is None:
            write_bytes(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        with pytest.raises(f2f.F2FError, match="No space left"):
            extract(videos, tmp_path / "s", like=store)
    assert extract(videos, tmp_path / "s", like=store).frames < (63 if failing > 40 else 64)
    assert tree(tmp_path / "s") == tree(store)
