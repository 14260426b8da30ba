"""A detector runs as it was trained: at its size, with its class names, anchors and pixel statistics."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from support import DETECTOR, LEVELS, SHARED, drive, needs_shared, read_frames, write_frames
from test_detector import assert_same_masks, stock_resnet50
from torchvision.models.detection.transform import GeneralizedRCNNTransform

import f2f
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn import MaskRCNNDetector, detectron
from f2f.pipeline.detectors.mask_rcnn.description import described
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.detectors.mask_rcnn.sidecar import Sidecar
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights
from f2f.pipeline.detectors.predictor import Predictor
from f2f.pipeline.sources.sizes import network_input
from f2f.storage.records import Sampling


def with_toml(folder, text):
    (folder / "d.toml").write_text(text)
    return shutil.copy(DETECTOR, folder / "d.safetensors")


def as_tensor(frame):
    return torch.from_numpy(frame).permute(2, 0, 1) / 255


@pytest.mark.parametrize("size", [(360, 640), (1080, 1920), (480, 640), (1333, 800), (192, 624), (97, 101)])
def test_frames_are_resized_as_torchvisions_transform_does(size):
    frame = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    expected, _ = GeneralizedRCNNTransform(800, 1333, [0] * 3, [1] * 3).eval().resize(as_tensor(frame))
    ours = network_input(frame, Sampling(input_size=(800, 1333), resizing="torchvision"))
    assert as_tensor(ours).shape == expected.shape
    assert (as_tensor(ours) - expected).abs().max() < 1e-3


def whole_path(video, detector, model, folder):
    """The stored features' masks, and those that `evaluate` takes for the truth, against `model([image])`."""
    f2f.extract(video, folder / "s", detector=detector, codec="float16", frame_step=1, workers=1)
    store, frame = f2f.FeatureStore.open(folder / "s"), read_frames(video)[0]
    weights, pyramid = stored_detector(store.header).weights, {at: store.read(video.stem, 0, at)[None] for at in LEVELS}
    with torch.no_grad():
        (expected,) = model([as_tensor(frame)])
    assert_same_masks(MaskRCNNHead(weights)(pyramid, store.record(video.stem).size, frame.shape[:2]), expected)
    assert_same_masks(Predictor(MaskRCNNDetector(weights), store.manifest.sampling, torch.float32)(frame), expected)
    return store


def test_a_new_store_runs_the_detector_at_its_own_size_and_so_does_its_run(tmp_path):
    frames = [frame.repeat(2, 0).repeat(2, 1)[:250] for frame in drive(1, 5)]
    detector, model = with_toml(tmp_path, "input_size = [140, 300]"), load_weights(DETECTOR).model()
    model.transform.min_size, model.transform.max_size = (140,), 300
    store = whole_path(write_frames(tmp_path / "a.mp4", frames), detector, model, tmp_path)
    assert (store.record("a").size, f2f.store.info(tmp_path / "s").sampling["input_size"]) == ((140, 286), [140, 300])
    f2f.train(tmp_path / "s", tmp_path / "run", steps=1, workers=1)
    forecaster = f2f.Forecaster.load(tmp_path / "run")
    assert (forecaster.observe(frames[0]).size, forecaster.predict(frames)[0].size) == ((140, 286), (250, 512))


@pytest.mark.slow
@needs_shared
def test_a_bare_torchvision_checkpoint_gives_what_torchvision_gives_and_says_what_it_assumed(tmp_path, capsys):
    state = safetensors.torch.load_file(SHARED / "detector/street.safetensors")
    torch.save(state, tmp_path / "bare.pth")
    video = write_frames(tmp_path / "a.mp4", read_frames(SHARED / "street/val/highway-2.mp4")[:5])
    assert whole_path(video, tmp_path / "bare.pth", stock_resnet50(state), tmp_path).record("a").size == (749, 1333)
    said = capsys.readouterr().err
    assert "Assumed that it was trained at a shorter side of 800" in said
    assert "bare.toml can say otherwise" in said


def test_the_option_outranks_the_file_and_an_existing_store_keeps_its_size(own_store, store, videos, tmp_path):
    detector = with_toml(tmp_path, "input_size = [64, 100]")
    f2f.extract(shutil.copy(videos / "short.mp4", tmp_path / "new.mp4"), own_store, detector=detector, workers=1)
    assert f2f.FeatureStore.open(own_store).record("new").size == (128, 256)
    with pytest.raises(f2f.F2FError, match="input size native, not 64,100"):
        f2f.extract(videos, own_store, input_size="64,100", workers=1)
    f2f.extract(videos / "short.mp4", tmp_path / "s", like=store, detector=detector, input_size="96,999", workers=1)
    assert f2f.FeatureStore.open(tmp_path / "s").record("short").size == (96, 192)
    assert f2f.extract(videos / "short.mp4", tmp_path / "s", detector=detector, workers=1).frames == 0


def test_the_toml_file_names_classes_and_gives_statistics_and_anchors(tmp_path):
    text = f"classes = {list('abcdefgh')}\nanchor_sizes = [8, 16.0, 32, [64], 128.5]\npixel_mean = [51, 102, 153]"
    weights = load_weights(with_toml(tmp_path, text + '\npixel_std = [51, 51, 51]\nchannel_order = "BGR"'))
    shape, first = weights.architecture, "backbone.body.conv1.weight"
    assert (shape.classes[1:], shape.anchor_sizes) == (tuple("abcdefgh"), (8, 16, 32, 64, (128.5,)))
    assert (*shape.pixel_mean, *shape.pixel_std) == pytest.approx([0.6, 0.4, 0.2, 0.2, 0.2, 0.2])
    assert weights.tensors[first].equal(load_weights(DETECTOR).tensors[first].flip(1))
    assert Weights.from_file(weights.to_file(), "stored").digest == weights.digest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input_size = 800", "a shorter and a longer side"),
        ("input_size = [8, 1333]", "from 64 to 8192"),
        ("size = [800, 1333]", "no key 'size'"),
        ('classes = ["person", "car"]', "8 classes.*names 2"),
        ("pixel_std = [0, 1, 1]", "pixel_std cannot be"),
        ("aspect_ratios = [1.0]", "anchors in a TOML file"),
        ("input_size = native", "not TOML"),
    ],
)
def test_a_faulty_toml_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(f2f.F2FError, match=rf"d\.(toml|safetensors).*{cause}"):
        load_weights(with_toml(tmp_path, text))


@pytest.mark.parametrize(("classes", "size"), [(80, (800, 1333)), (8, (1024, 2048))])
def test_a_detectron2_file_that_saved_its_defaults_is_the_same_detector(classes, size):
    state = {
        "backbone.bottom_up.stem.conv1.weight": torch.rand(4, 3, 7, 7),
        "roi_heads.box_predictor.cls_score.bias": torch.zeros(classes + 1),
    }
    anchors = detectron.ExactAnchors(tuple((32 << level,) for level in range(5)), ((0.5, 1.0, 2.0),) * 5).cell_anchors
    saved = {f"proposal_generator.anchor_generator.cell_anchors.{at}": value for at, value in enumerate(anchors)}
    saved |= {"pixel_mean": torch.tensor([103.53, 116.28, 123.675]).view(3, 1, 1), "pixel_std": torch.ones(3, 1, 1)}
    (bare, _, assumed), (full, _, fewer) = (described(own, "w", None, Sidecar()) for own in (state, state | saved))
    assert (bare.described(), bare.input_size) == (full.described(), size)
    assert assumed.keys() - fewer.keys() == {"anchor_sizes", "pixel_mean"}
    # As in the stores of format 1, whose hash of the detector covers these.
    assert bare.model_dump(exclude_defaults=True, exclude={"classes", "input_size"}) == {
        "family": "detectron2",
        "pixel_std": (1 / 255,) * 3,
    }
