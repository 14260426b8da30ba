"""Detectors other than torchvision's first, against their makers' own forward passes."""

import os
import pickle
import subprocess

import numpy as np
import pytest
import torch
from support import ROOT, needs, offline, stock_detect
from torchvision.models.detection import maskrcnn_resnet50_fpn_v2

import f2f
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.detectron import CITYSCAPES, LEVELS
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights
from f2f.storage.basis import Basis
from f2f.storage.pyramid import PyramidShape

FRAME = np.random.default_rng(0).integers(256, size=(10, 17, 3), dtype=np.uint8).repeat(15, 0).repeat(17, 1)
DETECTRON2 = os.environ.get("DETECTRON2_PYTHON")


def both_ways(weights):
    """The instances from the features, and from their codes in a random basis that is folded into the network."""
    rotation, _ = torch.linalg.qr(torch.randn(256, 256, generator=torch.Generator().manual_seed(0)))
    for basis in (None, Basis(PyramidShape.fpn(256), torch.full((4, 256), 0.1), rotation, rotation.T)):
        yield MaskRCNNHead(weights, torch.float32, basis)(
            ResNetFPN(weights, torch.float32, basis)(FRAME), FRAME.shape[:2]
        )


def assert_same(found, masks, boxes, scores, names):
    drawn = masks.any((1, 2))
    assert drawn.sum() >= 10
    assert np.ptp(scores) > 0.01
    assert len(found) == drawn.sum()
    for mask, box, score, name in zip(masks[drawn], boxes[drawn], scores[drawn], np.array(names)[drawn]):
        ours = min(found, key=lambda item: np.abs(item.box - box).sum() + (item.name != name))
        assert (ours.name, ours.score) == (name, pytest.approx(score, abs=1e-3))
        assert ours.box == pytest.approx(box, abs=0.05)
        assert (ours.mask.full(found.size) != mask).sum() <= 2 + 0.002 * mask.sum()


@pytest.mark.slow
def test_torchvisions_second_model(tmp_path):
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn_v2(weights=None, num_classes=3, rpn_post_nms_top_n_test=60).eval()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.data.uniform_(0.4, 0.9)
            norm.bias.data.normal_(0, 0.1)
            norm.running_mean.normal_(0, 0.1)
    torch.save(model.state_dict(), tmp_path / "v2.pth")
    loaded = load_weights(tmp_path / "v2.pth")
    weights = Weights(loaded.architecture.model_copy(update={"proposals": 60}), loaded.tensors)
    model.rpn._pre_nms_top_n["testing"] = 60
    expected = {name: value.numpy() for name, value in stock_detect(model, FRAME).items()}
    for found in both_ways(Weights.from_file(weights.to_file(), "stored")):
        names = [f"class {label}" for label in expected["labels"]]
        assert_same(found, expected["masks"][:, 0] > 0.5, expected["boxes"], expected["scores"], names)


@pytest.mark.slow
@pytest.mark.skipif(
    not (DETECTRON2 or os.environ.get("CI")), reason="needs DETECTRON2_PYTHON, a Python with detectron2"
)
@needs("unshare", "ip")
@pytest.mark.parametrize("settings", ["zoo", "custom"])
def test_detectron2s_cityscapes_model(tmp_path, settings):
    np.save(tmp_path / "frame.npy", FRAME)
    subprocess.run(offline(DETECTRON2, ROOT / "tests/detectron_reference.py", tmp_path, settings), check=True)
    weights, expected = load_weights(tmp_path / "model_final.pkl"), np.load(tmp_path / "expected.npz")
    pyramid = ResNetFPN(weights, torch.float32)(FRAME)
    for level in LEVELS:
        assert np.allclose(pyramid[level].cpu(), expected[f"p{level}"], atol=1e-3 * expected[f"p{level}"].std())
    for found in both_ways(Weights.from_file(weights.to_file(), "stored")):
        names = [CITYSCAPES[label] for label in expected["classes"]]
        assert_same(found, expected["masks"], expected["boxes"], expected["scores"], names)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_may_hold_arrays_and_nothing_that_runs(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, cause in ((Payload(), "could run code"), (np.ones(3, np.float32), "no class scores")):
        (tmp_path / "w.pkl").write_bytes(pickle.dumps({"model": {"weight": content}}, protocol))
        with pytest.raises(f2f.F2FError, match=rf"w\.pkl.*{cause}"):
            load_weights(tmp_path / "w.pkl")
    assert not (tmp_path / "ran").exists()
