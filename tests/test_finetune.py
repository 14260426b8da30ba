import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import DETECTOR, SIZE

import f2f
from f2f.finetuning import mask_rcnn
from f2f.finetuning.start import starting_weights
from f2f.labels.cityscapes import find_gt_fine
from f2f.pipeline.detectors.mask_rcnn.weights import load_weights
from f2f.synthetic.render import render
from f2f.synthetic.world import CAR, PERSON, Actor, Camera, Street
from f2f.trainer import loop


def street_of(*actors):
    return Street(Camera(0, 4, 0, 0), list(actors), [], [], 1)


def test_the_worlds_labels_are_exact_and_objects_occlude_and_grow():
    colours = ((255, 0, 255), (0, 255, 0))
    car, person = (
        Actor(CAR, (0, 14), (0, 0), (1.8, 1.5, 4), colours),
        Actor(PERSON, (0.5, 9), (0, 0), (0.7, 1.8, 0), colours),
    )
    (empty, _), (picture, ids), (_, both) = (
        render(street_of(*actors), 0, SIZE) for actors in ([], [car], [car, person])
    )
    assert np.array_equal((picture != empty).any(2), ids == 26000)
    assert 0 < (both == 26000).sum() < (ids == 26000).sum() < (render(street_of(car), 1, SIZE)[1] == 26000).sum()


def test_the_world_has_cityscapes_layout(world):
    image, labels = find_gt_fine(world).images("val")[0]
    assert {find_gt_fine(world / below).path for below in ("gtFine", "gtFine/val/toytown", "leftImg8bit")} == {
        world / "gtFine"
    }
    assert image.read_bytes() == (world / "leftImg8bit_sequence/val/toytown" / image.name).read_bytes()
    assert {name for name, _ in labels.read().objects} <= {"person", "car"}
    assert len(list(world.glob("leftImg8bit_sequence/val/*/*.png"))) == 10 * 30


def test_finetuning_resumes_to_the_same_weights_and_overwrites_nothing(world, tmp_path, monkeypatch):
    options = {"detector": "small", "steps": 4}
    f2f.finetune(world, tmp_path / "a.safetensors", **options)
    examples, example = iter(range(3 * 4)), mask_rcnn._example

    def interrupted(*args):
        if next(examples, None) is None:
            raise KeyboardInterrupt
        return example(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_SAVE_SECONDS", (0, 0))
        patch.setattr(mask_rcnn, "_example", interrupted)
        f2f.finetune(world, tmp_path / "b.safetensors", **options)
    assert f2f.finetune(world, tmp_path / "b.safetensors", **options).resumed_from_step == 3
    a, b = (load_weights(tmp_path / f"{name}.safetensors") for name in "ab")
    assert (a.digest, a.architecture.channels) == (b.digest, 32)
    (tmp_path / "b.toml").write_text('input_size = "native"')
    assert f2f.finetune(world, tmp_path / "b.safetensors", **options).resumed_from_step == 4
    with pytest.raises(f2f.F2FError, match="exists"):
        f2f.finetune(world, tmp_path / "b.safetensors", detector=DETECTOR, steps=4)


@pytest.mark.parametrize("edited", ["gtFine/train/*/*instanceIds.png", "leftImg8bit/train/*/*.png"])
def test_edited_labels_or_images_never_get_the_old_detector(world, tmp_path, edited):
    root = shutil.copytree(world, tmp_path / "world", ignore=shutil.ignore_patterns("*_sequence"))
    f2f.finetune(root, tmp_path / "d.safetensors", detector="small", steps=1)
    path = min(root.glob(edited))
    ImageOps.mirror(Image.open(path)).save(path)
    with pytest.raises(f2f.F2FError, match="not made with these inputs"):
        f2f.finetune(root, tmp_path / "d.safetensors", detector="small", steps=1)


def test_a_detector_is_tuned_at_its_own_size_and_keeps_it(world, tmp_path, monkeypatch):
    sizes, example, start = set(), mask_rcnn._example, shutil.copy(DETECTOR, tmp_path / "start.safetensors")
    monkeypatch.setattr(
        mask_rcnn, "_example", lambda x, *rest: sizes.add((x.shape[:2], rest[0].size)) or example(x, *rest)
    )
    (tmp_path / "start.toml").write_text("input_size = [64, 200]")
    f2f.finetune(world, tmp_path / "d.safetensors", detector=start, steps=1)
    assert sizes == {((64, 128), (64, 128))}
    assert load_weights(tmp_path / "d.safetensors").architecture.input_size == (64, 200)


def test_classes_keep_their_weights_by_name():
    before, after = load_weights(DETECTOR), starting_weights(DETECTOR, ["cat", "car", "person"], seed=0)
    for layer in ("box_predictor.cls_score", "box_predictor.bbox_pred", "mask_predictor.mask_fcn_logits"):
        old, new = (weights.tensors[f"roi_heads.{layer}.weight"] for weights in (before, after))
        assert torch.equal(new.view(4, -1)[[0, 2, 3]], old.view(9, -1)[[0, 3, 1]].float())
