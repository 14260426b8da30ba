import argparse
import collections
import datetime
import os
import re
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import DETECTOR, LEVELS, SHARED, needs_shared, read_frames, stock_detect
from torchvision.models.detection import maskrcnn_resnet50_fpn
from torchvision.ops import FrozenBatchNorm2d

import f2f
from f2f.core.weight_files import WeightFile
from f2f.evaluation.baselines.training import _stacked
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.checkpoints import read_checkpoint
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights


def stock_resnet50(state=None):
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None).eval()
    if state:
        model.load_state_dict(state)
    return model


@pytest.fixture(scope="module")
def resnet50():
    """Random weights, with norms that are not the identity, so that folding them is put to the test."""
    model = stock_resnet50()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d | FrozenBatchNorm2d):
            norm.weight.data.uniform_(0.3, 0.8)
            norm.bias.data.normal_(0, 0.1)
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 2)
    return model


def assert_same_masks(found, expected, least_score=0.3):
    """Every confident object of torchvision's is there, with its class, its score and nearly all its pixels."""
    sure = expected["scores"] > least_score
    assert sure.any()
    assert abs(sum(item.score > least_score for item in found) - int(sure.sum())) <= 1
    ours = found.masks
    for mask, label, score in zip((expected["masks"][sure, 0] > 0.5).numpy(), expected["labels"], expected["scores"]):
        overlaps = (ours & mask).sum((1, 2)) / (ours | mask).sum((1, 2)) * [item.label == label for item in found]
        assert overlaps.max() > 0.97
        assert found[overlaps.argmax()].score == pytest.approx(float(score), abs=0.01)


def test_the_tuned_backbone_gives_stock_features(resnet50, tmp_path):
    torch.save({"model": {f"module.{name}": x for name, x in resnet50.state_dict().items()}}, tmp_path / "w.pth")
    frame = np.random.default_rng(0).integers(256, size=(75, 130, 3), dtype=np.uint8)
    resnet50.transform.min_size, resnet50.transform.max_size = (75,), 130
    with torch.no_grad():
        images, _ = resnet50.transform([torch.from_numpy(frame).permute(2, 0, 1) / 255])
        expected = resnet50.backbone(images.tensors)
    weights = load_weights(tmp_path / "w.pth")
    for dtype, tolerance in ((torch.float32, 1e-3), (torch.bfloat16, 0.03)):
        pyramid = ResNetFPN(weights, dtype)(frame)
        for index, level in enumerate(LEVELS):
            assert (pyramid[level].cpu() - expected[str(index)]).norm() < tolerance * expected[str(index)].norm()


def test_the_hash_follows_the_values_not_the_file(resnet50):
    state = {
        name: value.half() if value.is_floating_point() else value for name, value in resnet50.state_dict().items()
    }
    as_released = {re.sub(r"(_blocks\.\d)\.0\.", r"\1.", name): value.float() for name, value in state.items()}
    assert as_released.keys() != state.keys()
    digest = Weights.from_file(WeightFile(state), "a").digest
    assert Weights.checked(as_released, "b").digest == digest
    state["rpn.head.cls_logits.bias"] += 1
    assert Weights.checked(state, "c").digest != digest


def stored_masks(video, detector, tmp_path, position):
    f2f.extract(video, tmp_path / "s", detector=detector, codec="float16", frame_step=9, workers=1)
    store = f2f.FeatureStore.open(tmp_path / "s")
    index = store.frames(video.stem)[position]
    frame = read_frames(video)[index]
    pyramid = {level: store.read(video.stem, index, level)[None] for level in LEVELS}
    return frame, MaskRCNNHead(load_weights(detector))(pyramid, frame.shape[:2])


def test_float16_store_gives_torchvisions_masks(videos, tmp_path):
    frame, found = stored_masks(videos / "long.mp4", DETECTOR, tmp_path, 2)
    assert_same_masks(found, stock_detect(load_weights(DETECTOR).model(), frame))


@pytest.mark.slow
@needs_shared
def test_float16_store_gives_stock_resnet50s_masks_on_real_video(tmp_path):
    detector = SHARED / "detector/street.safetensors"
    frame, found = stored_masks(SHARED / "street/val/overtaking.mp4", detector, tmp_path, 2)
    assert_same_masks(found, stock_detect(stock_resnet50(safetensors.torch.load_file(detector)), frame))


@pytest.mark.parametrize("count", [16, None])
def test_folding_the_basis_into_backbone_and_head_changes_nothing(store, videos, count):
    weights, basis = load_weights(DETECTOR), f2f.FeatureStore.open(store).header.basis
    frame = read_frames(videos / "long.mp4")[20][:121, :250]
    codes = ResNetFPN(weights, torch.float32, basis)(frame, count)
    for level, features in ResNetFPN(weights, torch.float32)(frame).items():
        assert torch.allclose(codes[level], basis.encode(features, level, count), atol=1e-3)
    folded = MaskRCNNHead(weights, torch.float32, basis, count)(codes, frame.shape[:2])
    plain = MaskRCNNHead(weights)({level: basis.decode(x, level) for level, x in codes.items()}, frame.shape[:2])
    assert len(plain) > 1
    assert [item.score for item in folded] == pytest.approx([item.score for item in plain], abs=1e-3)
    assert (folded.masks != plain.masks).sum() <= 5


@pytest.mark.parametrize("level", LEVELS)
def test_codes_computed_in_chosen_tiles_equal_those_computed_everywhere(videos, level):
    backbone = ResNetFPN(load_weights(DETECTOR), torch.float32)
    merged = backbone.trunk(read_frames(videos / "long.mp4")[0][:90, :200])
    everywhere = backbone.outputs(merged)[level][0, 5:20]
    tiles = torch.ones(everywhere.shape[1:], device=everywhere.device)[::4, ::4].nonzero()
    for (row, column), tile in zip(tiles, backbone.outputs_in(merged, level, tiles, slice(5, 20)), strict=True):
        expected = everywhere[:, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        assert torch.allclose(tile[:, : expected.shape[1], : expected.shape[2]], expected, atol=1e-4)


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: {f"_orig_mod.module.{name}": x for name, x in state.items()},
        lambda state: {"epoch": 3, "model_state_dict": state, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda state: {"model": state, "args": argparse.Namespace(lr=0.1, out=Path("x")), "best": np.float64(0.3)},
        lambda state: {
            "state_dict": {f"model.{name}": x for name, x in state.items()} | {"metric.total": torch.ones(1)},
            "hyper_parameters": {"classes": np.arange(3), "at": datetime.date(2026, 1, 1)},
            "history": collections.defaultdict(list, loss=[0.5]),
        },
    ],
)
def test_a_checkpoint_loads_however_its_script_saved_it(saved, tmp_path):
    weights = load_weights(DETECTOR)
    torch.save(saved(weights.tensors), tmp_path / "w.ckpt")
    with (tmp_path / "w.ckpt").open("rb") as file:
        assert Weights.checked(read_checkpoint(file, zoo=False), "w", weights.architecture).digest == weights.digest


def test_loading_never_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "w.pth")
    with pytest.raises(f2f.F2FError, match=r"w\.pth.*could run code"):
        load_weights(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("gone.pth", lambda path: None, "does not exist"),
        ("empty.pth", lambda path: path.touch(), "damaged"),
        ("cut.safetensors", lambda path: path.write_bytes(DETECTOR.read_bytes()[:50_000]), "not a whole"),
        (
            "h2f.safetensors",
            lambda path: path.write_bytes(_stacked(load_weights(DETECTOR)).to_file().to_bytes()),
            "4 frames",
        ),
        ("list.pth", lambda path: torch.save([1], path), "state dict"),
        ("other.pth", lambda path: torch.save({"fc.weight": torch.ones(1)}, path), "not a torchvision Mask R-CNN"),
        ("bare.pth", lambda path: torch.save(safetensors.torch.load_file(DETECTOR), path), "does not fit"),
    ],
)
def test_bad_weights_files_are_named(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(f2f.F2FError, match=f"{name}.*{cause}"):
        load_weights(tmp_path / name)


def test_a_failed_download_says_how_to_pass_a_file(tmp_path, monkeypatch):
    def unreachable(*_):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    with pytest.raises(f2f.F2FError, match=r"no route.*maskrcnn_resnet50_fpn_coco.*--detector FILE"):
        load_weights("coco")
