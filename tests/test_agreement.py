"""The store's promise holds for clips that calibration never saw, and for rare classes."""

import os
from collections import Counter

import numpy as np
import pytest
import torch
from support import (
    DETECTOR,
    FIXTURES,
    LEVELS,
    SHARED,
    SIZE,
    cli_json,
    drive,
    needs_shared,
    read_frames,
    tree,
    write_frames,
)

import f2f
from f2f.core.files import Folder
from f2f.core.matching import Truth
from f2f.pipeline.calibration import samples
from f2f.pipeline.calibration.agreement import LIGHT_HEAD, Outcome
from f2f.pipeline.calibration.span_check import SpanCoding
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.detectors.mask_rcnn.weights import load_weights
from f2f.pipeline.extraction.encoder import Encoder
from f2f.pipeline.sources.discovery import find_sources
from f2f.pipeline.sources.stills import read_image
from f2f.storage import layout
from f2f.storage.codec import dequantise
from f2f.storage.header import Header
from f2f.storage.records import Sampling, Setting
from f2f.synthetic.dataset import World, write_world


def measured_ap(path, video):
    """Of all the clip's stored frames, against float32 features."""
    store, frames = f2f.FeatureStore.open(path), read_frames(video)
    weights, size = stored_detector(store.header).weights, frames[0].shape[:2]
    backbone, head = ResNetFPN(weights, torch.float32), MaskRCNNHead(weights, limits=LIGHT_HEAD)
    pairs = [
        (
            head({at: store.read(video.stem, index, at)[None] for at in LEVELS}, size),
            head(backbone(frames[index]), size),
        )
        for index in store.frames(video.stem)
    ]
    return Outcome.of(*zip(*pairs)).agreement.ap


def recalibrated(store, folder, **changes):
    """A store without clips, like `store` but for its calibration."""
    header = f2f.FeatureStore.open(store).header
    manifest = header.manifest.model_copy(
        update={"calibration": header.manifest.calibration.model_copy(update=changes)}
    )
    Header.create(Folder(folder), manifest, header.basis, header.detector())
    return folder


def test_masks_that_disagree_get_a_finer_setting_even_where_p3s_error_passes(store, videos, tmp_path):
    coarse = recalibrated(store, tmp_path / "s", setting=Setting(codes=16, step=0.25), error_limit=1e9)
    f2f.extract(videos / "long.mp4", coarse, workers=1)
    recorded, measured = f2f.store.info(coarse).clip_agreement["long"], measured_ap(coarse, videos / "long.mp4")
    assert f2f.FeatureStore.open(coarse).record("long").blocks[-1].setting.step < 0.1
    assert recorded["ap"] >= 88 <= measured


def test_each_span_of_a_long_clip_is_checked_and_a_repair_checks_alike(store, videos, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SPAN_BLOCKS", 2)
    f2f.extract(videos / "long.mp4", tmp_path, like=store, workers=1)
    record, before = f2f.FeatureStore.open(tmp_path).record("long"), tree(tmp_path)
    assert [block.agreement is not None for block in record.blocks] == [True, False, True, False, True]
    assert record.agreement.objects == sum(block.agreement.objects for block in record.blocks[::2])
    next((tmp_path / record.folder).glob("p2/c.3.*")).unlink()
    assert f2f.extract(videos / "long.mp4", tmp_path, workers=1).frames == 8
    assert tree(tmp_path) == before


def test_codes_too_large_for_a_fine_step_are_kept_at_a_coarser_one(store):
    encoder, frames = Encoder(f2f.FeatureStore.open(store).header), drive(0, 2)
    setting, arrays = encoder.block(iter(frames), 2, SIZE, SpanCoding(Setting(codes=32, step=1e-5), 32, None))
    restored = dequantise(torch.from_numpy(arrays["p3"]), 3, torch.tensor([setting.step] * 2))
    assert 1e-5 < setting.step < 1e-2
    assert torch.allclose(restored[1], encoder.backbone(frames[1])[3][0].cpu(), atol=0.02)


def test_calibration_sees_whole_frames(tmp_path):
    video = write_frames(tmp_path / "a.mp4", [frame.repeat(6, 0).repeat(6, 1) for frame in drive(0, 4)], rate=5)
    (source,), _ = find_sources(video, "", Sampling())
    timeline = source.scan()
    assert np.array_equal(samples.read(source, timeline, samples.choose([timeline])[0]), read_frames(video))


def test_a_tiny_frame_does_not_change_what_the_head_finds_in_later_ones():
    weights, (frame,) = load_weights(DETECTOR), drive(1, 1)
    backbone, used = ResNetFPN(weights, torch.float32), MaskRCNNHead(weights)
    used(backbone(frame[:16, :16]), (16, 16))
    assert np.array_equal(used(backbone(frame), SIZE).masks, MaskRCNNHead(weights)(backbone(frame), SIZE).masks)


@pytest.mark.slow
def test_a_calibration_is_the_same_with_any_number_of_threads(videos, tmp_path):
    for threads in "12":
        arguments = ("extract", videos, "--store", tmp_path / threads, "--detector", DETECTOR, "--workers", 1)
        cli_json(*arguments, env=os.environ | {"OMP_NUM_THREADS": threads})
    assert tree(tmp_path / "1") == tree(tmp_path / "2")


@pytest.mark.slow
@needs_shared
def test_cameras_added_after_calibration_keep_the_promise(tmp_path):
    def excerpt(path, frames):
        return write_frames(tmp_path / path.name, read_frames(path)[frames], options={"crf": "10"})

    first = excerpt(SHARED / "street/train/plaza-1.mp4", slice(0, 90, 10))
    f2f.extract(first, tmp_path / "s", detector=SHARED / "detector/street.safetensors", frame_step=1, workers=1)
    for name in ("drift-chicane", "motorway-1"):
        video = excerpt(SHARED / f"street/train/{name}.mp4", slice(0, 48, 3))
        f2f.extract(video, tmp_path / "s", workers=1)
        assert measured_ap(tmp_path / "s", video) >= 88


@pytest.mark.slow
def test_no_class_vanishes_from_the_forecasters_codes_not_even_one_that_the_video_lacks(tmp_path):
    signs, plain = World(SIZE, 20, 0, 150, signs=True), World(SIZE, 6, 0, 0)
    write_world(tmp_path / "signs", signs)
    write_world(tmp_path / "plain", plain)
    detector = FIXTURES / "detector-26-classes.safetensors"  # that of `f2f demo --preset classes`, as float16
    stills = sorted(signs.labels(tmp_path / "signs", "train").parent.glob("*/*.png"))[-150:]
    weights, frames = load_weights(detector), [read_image(path) for path in stills]
    backbone, whole = ResNetFPN(weights, torch.float32), MaskRCNNHead(weights)
    pyramids = [backbone(frame) for frame in frames]
    truths = [Truth.from_detections(whole(pyramid, SIZE)) for pyramid in pyramids]
    seen = Counter(truth.classes[mask] for truth in truths for mask in truth.required)

    def least_recall(basis, count):
        head, kept = MaskRCNNHead(weights, torch.float32, basis, count), Counter()
        for pyramid, truth in zip(pyramids, truths):
            found = head({level: basis.encode(planes, level, count) for level, planes in pyramid.items()}, SIZE)
            for mask in truth.required:
                kept[truth.classes[mask]] += any(item.present and truth.ious(item, [mask])[0] > 0.5 for item in found)
        return min(kept[name] / seen[name] for name in seen if seen[name] >= 5)

    assert (weights.architecture.channels, len(seen) >= 24) == (128, True)
    for name in ("signs", "plain"):
        f2f.extract(tmp_path / name, tmp_path / f"{name}.zarr", detector=detector, workers=1)
        header = f2f.FeatureStore.open(tmp_path / f"{name}.zarr").header
        assert header.manifest.calibration.model_codes < 128
        assert least_recall(header.basis, header.manifest.calibration.model_codes) >= 0.75
    assert least_recall(header.basis, 16) < 0.5
