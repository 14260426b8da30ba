import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support import DETECTOR, RUN, SIZE, write_frames

import f2f
from f2f.core.instances import regions
from f2f.labels import rle
from f2f.labels.coco import CocoLabels
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street

TRIANGLE = [[2, 2, 30, 4.5, 10, 17]]


def sample():
    return {
        "images": [{"id": 0, "file_name": "café/3.png", "height": 20, "width": 40}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 5, "segmentation": TRIANGLE, "iscrowd": 0},
            {
                "id": 1,
                "image_id": 0,
                "category_id": 5,
                "segmentation": {"size": [20, 40], "counts": [5, 10, 785]},
                "iscrowd": 1,
            },
        ],
        "categories": [{"id": 5, "name": "Piéton"}],
    }


def read(folder, data):
    (folder / "labels.json").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    (folder / "café").mkdir(exist_ok=True)
    (folder / "café/3.png").touch()
    ((_, file),) = CocoLabels(folder / "labels.json").images(folder)
    return file.read()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").replace("é/", "é\\\\").encode("utf-8-sig"),
        lambda text: text.replace("é", "e\u0301").encode("utf-16"),
        lambda text: (
            text.replace(": 20", ": 20.0").replace(": 5", ': "5"').replace('"iscrowd": 1', '"iscrowd": true').encode()
        ),
    ],
)
def test_a_coco_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    labels = read(tmp_path, saved(json.dumps(sample(), indent=1, ensure_ascii=False, sort_keys=True)))
    ((name, mask),), ((_, crowd),) = labels.objects, labels.crowds
    assert (name, crowd.top, crowd.area) == ("piéton", 5, 10)
    assert np.array_equal(mask.full((20, 40)), coco_mask.decode(coco_mask.frPyObjects(TRIANGLE, 20, 40))[..., 0])


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("annotations", {"segmentation": []}, "no mask and no box"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "odd number"),
        ("annotations", {"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ("annotations", {"segmentation": {"size": [20, 40], "counts": [5, 10**9]}}, "not of the image's size"),
        ("annotations", {"segmentation": {"size": [20, 40], "counts": "ooo0ooo0"}}, "not valid"),
        ("annotations", {"segmentation": {"size": [20, 40], "counts": "12"}}, "not valid"),
        ("annotations", {"category_id": 9}, "no category 9"),
        ("images", {"height": 10**7}, "past the limit"),
        ("images", {"width": None}, r"images\.0\.width"),
        ("images", {"file_name": "4.png"}, "--images"),
    ],
)
def test_a_faulty_coco_file_is_named_with_its_cause(tmp_path, part, change, cause):
    content = sample()
    content[part][0] |= change
    with pytest.raises(f2f.F2FError, match=rf"labels\.json.*{cause}"):
        read(tmp_path, content)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """One drive as a video and as frames numbered from 1, with labels for two frames that lie between steps."""
    folder, street = tmp_path_factory.mktemp("drive"), make_street(np.random.default_rng(1), 2)
    pictures, ids = zip(*(render(street, frame / 17, SIZE) for frame in range(24)))
    write_frames(
        folder / "drive.mkv",
        pictures,
        codec="ffv1",
        rate=17,
        configure=lambda s: setattr(s.codec_context, "pix_fmt", "bgr0"),
    )
    (folder / "frames").mkdir()
    for number, picture in enumerate(pictures, start=1):
        Image.fromarray(picture).save(folder / f"frames/{number}.png")
    for file, name in (("video.json", "drive/{:06d}.jpg".format), ("frames.json", lambda n: f"frames/{n + 1}.png")):
        objects = [(n, id_ // 1000, mask) for n in (19, 23) for id_, mask in regions(ids[n]).items() if id_ > 1000]
        content = {
            "images": [{"id": n, "file_name": name(n), "height": SIZE[0], "width": SIZE[1]} for n in (19, 23)],
            "annotations": [
                {"image_id": n, "category_id": kind, "segmentation": rle.encode(mask, SIZE)}
                for n, kind, mask in objects
            ],
            "categories": [{"id": 24, "name": "Walker"}, {"id": 26, "name": "CAR"}],
        }
        (folder / file).write_text(json.dumps(content))
    return folder


def test_coco_labels_score_a_video_and_its_frames_alike_and_classes_go_by_name(drive):
    video, frames = (
        f2f.evaluate(RUN, drive / clip, methods="oracle,copy", horizons="mid", truth=drive / file, workers=1)
        for clip, file in (("drive.mkv", "video.json"), ("frames", "frames.json"))
    )
    classes = video.results["mid"]["oracle"]["classes"]
    assert video.results == frames.results
    assert (video.horizons["mid"]["windows"], video.classes_the_detector_lacks) == (2, ["walker"])
    assert classes["walker"]["ap"] == 0 < 50 < classes["car"]["ap50"]


def test_labels_of_another_clip_are_never_used(drive, tmp_path):
    other = shutil.copy(drive / "drive.mkv", tmp_path / "other.mkv")
    with pytest.raises(f2f.F2FError, match=r"video\.json has no labels that are named as its own"):
        f2f.evaluate(RUN, other, truth=drive / "video.json", workers=1)


def test_heads_match_coco_labels_to_stored_frames(drive, tmp_path):
    f2f.extract([drive / "drive.mkv", drive / "frames"], tmp_path / "s", like=RUN / "store", frame_step=1, workers=1)
    options = {"kind": "dense-mrf", "out": tmp_path / "h.safetensors", "steps": 1}
    for name in ("frames", "video"):
        options["out"] = tmp_path / f"{name}.safetensors"
        assert f2f.head.train(tmp_path / "s", truth=drive / f"{name}.json", **options).frames == 2


def test_finetune_takes_coco_labels(drive, tmp_path):
    labels = shutil.copy(drive / "frames.json", tmp_path)
    report = f2f.finetune(labels, tmp_path / "d.safetensors", detector=DETECTOR, images=drive, steps=1)
    assert (report.classes, report.images) == (("__background__", "walker", "car"), 2)
