"""Video's own label formats, and exporters' names, against TrackEval and pycocotools."""

import hashlib
import json
import shutil
from itertools import product

import numpy as np
import pytest
import trackeval
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import RUN, SHARED, SIZE, needs_shared, write_frames

import f2f
from f2f.core.instances import regions
from f2f.evaluation import methods, scoring
from f2f.evaluation.metrics.identity import TrackedFrame, identity_counts, idf1
from f2f.labels import rle
from f2f.labels.clips import ClipName, ImageIndex
from f2f.labels.formats import open_labels
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street

FRAMES, KINDS = 19, {24: 2, 26: 1}
CATEGORIES = [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}]


def xywh(mask):
    return [mask.left, mask.top, mask.right - mask.left, mask.bottom - mask.top]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One drive, as `walk.mkv` and `walk/`, with the same objects in every format."""
    root, street = tmp_path_factory.mktemp("formats"), make_street(np.random.default_rng(1), 2)
    pictures, maps = zip(*(render(street, frame / 17, SIZE) for frame in range(FRAMES)))
    rows = [
        (n, id_, KINDS[id_ // 1000], mask) for n, ids in enumerate(maps) for id_, mask in regions(ids, 1000).items()
    ]
    lossless = {"codec": "ffv1", "configure": lambda s: setattr(s.codec_context, "pix_fmt", "bgr0")}
    write_frames(root / "walk.mkv", pictures, rate=17, **lossless)
    for folder in ("walk", "mots", "mot/walk/gt", "davis/480p/walk", "instances/walk"):
        (root / folder).mkdir(parents=True)
    for n, (picture, ids) in enumerate(zip(pictures, maps)):
        Image.fromarray(picture).save(root / f"walk/{n:05d}.png")
        indexed = Image.fromarray(np.where(ids >= 1000, ids % 1000 + 1, 0).astype(np.uint8))
        indexed.putpalette(list(range(256)) * 3)
        indexed.save(root / f"davis/480p/walk/{n:05d}.png")
        deep = np.select(
            [ids // 1000 == label for label in KINDS], [1000 * kind + ids % 1000 for kind in KINDS.values()]
        )
        Image.fromarray(deep.astype(np.uint16)).save(root / f"instances/walk/{n:05d}.png")
    mots = (f"{n} {id_} {kind} 128 256 {rle.encode(mask, SIZE)['counts']}\n" for n, id_, kind, mask in rows)
    (root / "mots/walk.txt").write_text("".join(mots))
    mot = (
        ",".join(map(str, [n + 1, id_, *xywh(mask), 1, {1: 3, 2: 1}[kind], 1])) + "\n" for n, id_, kind, mask in rows
    )
    (root / "mot/walk/gt/gt.txt").write_text("".join(mot))
    names, size = [f"walk/{n:05d}.jpg" for n in range(FRAMES)], {"height": 128, "width": 256}
    annotations = [
        {"id": number, "image_id": n, "category_id": kind, "track_id": id_, "iscrowd": 0, "area": mask.area}
        | {"segmentation": rle.encode(mask, SIZE), "bbox": xywh(mask)}
        for number, (n, id_, kind, mask) in enumerate(rows, start=1)
    ]
    images = [{"id": n, "file_name": name} | size for n, name in enumerate(names)]
    (root / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": CATEGORIES})
    )
    drawn = {(item["track_id"], item["image_id"]): item["segmentation"] for item in annotations}
    tracks = [
        {
            "video_id": 7,
            "category_id": KINDS[id_ // 1000],
            "segmentations": [drawn.get((id_, n)) for n in range(FRAMES)],
        }
        for id_ in sorted({id_ for id_, _ in drawn})
    ]
    vis = {"videos": [{"id": 7, "file_names": names} | size], "annotations": tracks, "categories": CATEGORIES}
    (root / "vis.json").write_text(json.dumps(vis))
    return root


def evaluate(clip, truth, **options):
    return f2f.evaluate(RUN, clip, truth=truth, **{"methods": "copy", "horizons": "short", "workers": 1} | options)


def scores(clip, truth, **options):
    own = evaluate(clip, truth, **options).results["short"]["copy"]
    return {key: own[key] for key in ("ap50", "ap", "box_ap50", "box_ap", "idf1")}


@pytest.fixture(scope="module")
def expected(data):
    found = scores(data / "walk.mkv", data / "coco.json")
    assert min(found.values()) > 5
    return found


@pytest.mark.parametrize("clip", ["walk.mkv", "walk"])
@pytest.mark.parametrize("truth", ["vis.json", "mots", "mots/walk.txt", "instances"])
def test_every_format_of_masks_gives_the_same_scores(data, expected, clip, truth):
    assert scores(data / clip, data / truth) == pytest.approx(expected)


@pytest.mark.parametrize("truth", ["mot", "mot/walk", "mot/walk/gt/gt.txt"])
def test_boxes_are_scored_as_boxes(data, expected, truth, tmp_path):
    found = scores(data / "walk.mkv", data / truth, out=tmp_path)
    assert (found["ap50"], found["ap"]) == (None, None)
    assert (found["box_ap50"], found["box_ap"]) == pytest.approx((expected["box_ap50"], expected["box_ap"]))
    assert "IDF1" in (tmp_path / "report.html").read_text()


def test_labels_without_classes_take_any_class_unless_one_is_named(data):
    report = evaluate(data / "walk.mkv", data / "davis", methods="oracle")
    assert (report.results["short"]["oracle"]["ap50"] > 70, report.classes_the_detector_lacks) == (True, [])
    assert scores(data / "walk", data / "davis", class_map="any object=bus")["ap50"] == 0


def test_a_labels_classes_can_be_given_the_detectors_names(data, expected, tmp_path):
    (tmp_path / "a.json").write_text((data / "coco.json").read_text().replace('"person"', '"Walker"'))
    for mapping in ("walker=Person", {"2": "person"}):
        assert scores(data / "walk.mkv", tmp_path / "a.json", class_map=mapping) == pytest.approx(expected)
    for mapping, cause in (("runner=person", "are car, walker"), ("walker=human", "detector's classes: bicycle")):
        with pytest.raises(f2f.F2FError, match=cause):
            evaluate(data / "walk.mkv", tmp_path / "a.json", class_map=mapping)


def test_box_ap_equals_pycocotools_and_parts_change_no_track(data, expected, monkeypatch):
    predictions, copy, frames = (
        [],
        methods.METHODS["copy"].forecast,
        iter(sorted(range(12, FRAMES), key=lambda n: (-n % 3, n))),
    )

    def watched(kit, asked):
        found, frame = copy(kit, asked), next(frames)
        for item in (item for item in found if item.name in ("car", "person")):
            box = [*item.box[:2], item.box[2] - item.box[0], item.box[3] - item.box[1]]
            predictions.append(
                {"image_id": frame, "category_id": 1 + (item.name == "person"), "bbox": box, "score": item.score}
            )
        return found

    monkeypatch.setitem(methods.METHODS, "copy", methods.Method(watched))
    monkeypatch.setattr(scoring, "_PART_FRAMES", 1)
    assert scores(data / "walk.mkv", data / "coco.json") == pytest.approx(expected)
    truth = COCO(data / "coco.json")
    truth.dataset["info"] = {}
    evaluator = COCOeval(truth, truth.loadRes(predictions), "bbox")
    evaluator.params.imgIds = list(range(12, FRAMES))
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert (expected["box_ap"], expected["box_ap50"]) == pytest.approx(100 * evaluator.stats[:2], abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_idf1_equals_trackevals(seed):
    random = np.random.default_rng(seed)
    ids = [[random.choice(most, random.integers(most), replace=False) for most in (5, 8)] for _ in range(30)]
    frames = [TrackedFrame(a, b, random.random((len(a), len(b))) ** 3) for a, b in ids]
    true, predicted, ious = zip(*frames)
    sequence = {
        "gt_ids": true,
        "tracker_ids": predicted,
        "similarity_scores": ious,
        "num_gt_ids": 5,
        "num_tracker_ids": 8,
    }
    sequence |= {"num_gt_dets": sum(map(len, true)), "num_tracker_dets": sum(map(len, predicted))}
    assert idf1(identity_counts(frames)) == pytest.approx(
        100 * trackeval.metrics.Identity().eval_sequence(sequence)["IDF1"]
    )


def assert_reads_as_trackeval(path, size, folder):
    """Its loaders want the file in their own layouts."""
    labels = open_labels(path)
    ours = labels.frames(ClipName("x", (path.parent.parent.name if path.stem == "gt" else path.stem,)), alone=True)
    config = {
        "GT_FOLDER": str(folder),
        "TRACKERS_TO_EVAL": [],
        "SEQ_INFO": {"x": max(ours) + 1},
        "SKIP_SPLIT_FOL": True,
    }
    shutil.copy(path, folder / "x.txt")
    kind = trackeval.datasets.KittiMOTS if labels.has_masks else trackeval.datasets.MotChallenge2DBox
    theirs = kind(config | {"GT_LOC_FORMAT": "{gt_folder}/{seq}.txt"})._load_raw_file(None, "x", is_gt=True)
    for frame, file in ours.items():
        read, rows = file.read(size), zip(theirs["gt_ids"][frame], theirs["gt_dets"][frame])
        if labels.has_masks:
            shapes = {read.tracks[mask]: rle.encode(mask, size)["counts"].encode() for _, mask in read.objects}
            assert shapes == {id_: runs["counts"] for id_, runs in rows}
        else:
            marked = theirs["gt_extras"][frame]["zero_marked"]
            boxes = {id_: [*box[:2], *box[:2] + box[2:]] for (id_, box), kept in zip(rows, marked) if kept}
            assert {read.tracks[mask]: list(read.box(mask)) for _, mask in read.objects} == boxes


@pytest.mark.parametrize("name", ["mots/walk.txt", "mot/walk/gt/gt.txt"])
def test_text_is_read_as_trackeval_reads_it(data, tmp_path, name):
    assert_reads_as_trackeval(data / name, SIZE, tmp_path)


@needs_shared
@pytest.mark.parametrize(
    ("name", "size"), [("people/tracked/shops.txt", (360, 640)), ("traffic/val/drive-16.txt", (192, 624))]
)
def test_real_text_is_read_as_trackeval_reads_it(tmp_path, name, size):
    assert_reads_as_trackeval(SHARED / name, size, tmp_path)


def test_a_prediction_on_an_ignored_box_is_neither_hit_nor_miss(data, tmp_path):
    lines = [line.split(",") for line in (data / "mot/walk/gt/gt.txt").read_text().splitlines()]
    first = next(line[1] for line in lines if line[7] == "3")
    variants = {
        "kept": [[*x[:6], "0", *x[7:]] if x[1] != first else x for x in lines],
        "gone": [x for x in lines if x[1] == first],
    }
    for name, rows in variants.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(map(",".join, rows)))
    kept, gone = (evaluate(data / "walk.mkv", tmp_path / f"{name}.txt", methods="oracle") for name in variants)
    assert kept.horizons == gone.horizons
    assert kept.results["short"]["oracle"]["idf1"] > gone.results["short"]["oracle"]["idf1"] + 10


@pytest.mark.parametrize(
    ("line", "cause"), [("1,2,3", "six to ten"), ("1,2,3,4,-5,6", "negative"), ("1,2,x,4,5,6", "convert")]
)
def test_a_faulty_line_is_named(tmp_path, line, cause):
    (tmp_path / "a.txt").write_text(f"frame,id,x,y,w,h\n1,1,2,2,9,9\n\n{line}\n")
    with pytest.raises(f2f.F2FError, match=rf"Line 4 of .*a\.txt.*{cause}"):
        open_labels(tmp_path / "a.txt").frames(ClipName("a", ("a",)), alone=True)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeffsep=;\r\nFrame;Id\r\n1;7;2,5;3;10;20;1;-1;-1;-1\r\n", "person"),
        ("1 7 2.5 3 10 20", "person"),
        ("1,7,2.5,3,10,20,1,4.48,5.5,0", "person"),
        ("1,7,2.5,3,10,20,1,3,0.8", "car"),
        ("1,7,2.5,3,10,20,1,4,0,1", "class 4"),
    ],
)
def test_each_dialect_of_mot_text_gives_its_box_and_class(tmp_path, text, name):
    (tmp_path / "a.txt").write_bytes(text.encode())
    labels = open_labels(tmp_path / "a.txt").frames(ClipName("a", ("a",)), alone=True)[0].read(SIZE)
    assert [(own, labels.tracks[x], labels.box(x)) for own, x in labels.objects] == [(name, 7, (2.5, 3, 12.5, 23))]


def test_another_sequences_text_is_refused(data, tmp_path):
    shutil.copy(data / "walk.mkv", tmp_path / "drive-07.mkv")
    with pytest.raises(f2f.F2FError, match="no labels that are named as its own"):
        evaluate(tmp_path / "drive-07.mkv", shutil.copy(data / "mots/walk.txt", tmp_path / "drive-02.txt"))


def matched(names, folders, file_names=None, alone=True):
    clip = ClipName(folders.rpartition("/")[2], tuple(folders.split("/")), file_names and dict(enumerate(file_names)))
    return ImageIndex([(name, name) for name in names], "labels").frames(clip, alone)


def hashed(text, length):
    return hashlib.sha256(text.encode()).hexdigest()[:length]


@pytest.mark.parametrize(
    "exported",
    [
        lambda stem: f"walk/{stem}.jpg",
        lambda stem: f"C:\\export\\walk\\images\\{stem}.JPG",
        lambda stem: f"images/{hashed(stem, 8)}-{stem}.png",
        lambda stem: f"train/{stem}_png.rf.{hashed(stem, 32)}.jpg",
        lambda stem: f"walk/{stem}_{hashed(stem, 16)}.png",
    ],
)
def test_an_exporters_names_find_their_frames_in_a_folder_and_in_a_video(exported):
    names = {n: exported(f"{n:04d}") for n in (2, 5, 7)}
    assert matched(names.values(), "data/walk", [f"{n:04d}.png" for n in range(9)]) == names
    assert matched(names.values(), "data/walk") == names


@pytest.mark.parametrize("folder", ["img1", "images", "left", "image_02/data"])
def test_a_splits_labels_serve_each_of_its_sequences_and_no_other(folder):
    frames, names = ["1.jpg", "2.jpg"], [f"{seq}/{folder}/{n}.jpg" for seq, n in product(("SEQ-02", "SEQ-04"), (1, 2))]
    assert matched(names, f"home/SEQ-04/{folder}", frames) == dict(enumerate(names[2:]))
    assert matched(names, f"home/SEQ-09/{folder}", frames) == matched(names[:2], f"home/SEQ-04/{folder}", frames) == {}


def test_a_videos_frames_are_named_after_it_or_after_nothing():
    for name, frames in (
        ("walk_30.jpg", [30]),
        ("walk_mp4-30_jpg.rf.a1.jpg", [30]),
        ("frame_30.PNG", [30]),
        ("run_30.jpg", []),
    ):
        assert list(matched([name], "data/walk")) == frames
    assert matched(["frame_30.PNG"], "data/walk", alone=False) == {}
    for first, frames in ((0, [2]), (1, [])):  # from 1, the number might be the file's or the frame's
        assert list(matched(["frame_2.PNG"], "data/walk", [f"{n}.png" for n in range(first, 5)])) == frames


def test_matching_reads_only_a_clips_own_images():
    class Counted(str):
        looks = 0

        def __hash__(self):
            Counted.looks += 1
            return str.__hash__(self)

    index = ImageIndex([(f"clip{c}/img1/{n}.jpg", (c, n)) for c in range(500) for n in range(3)], "labels")
    clip = ClipName("clip7", ("data", Counted("clip7"), "img1"), {n: f"{n}.jpg" for n in range(3)})
    assert (index.frames(clip, alone=False), Counted.looks < 20) == ({n: (7, n) for n in range(3)}, True)


def changed(data, folder, change):
    content = json.loads((data / "coco.json").read_text())
    change(content["annotations"])
    (folder / "a.json").write_text(json.dumps(content))
    return folder / "a.json"


def test_coco_files_as_labelling_tools_leave_them(data, expected, tmp_path):
    def score(change):
        report = evaluate(data / "walk.mkv", changed(data, tmp_path, change))
        return report.results["short"]["copy"], "".join(report.notes.values())

    crowds, note = score(lambda rows: [row.update(iscrowd=1) for row in rows])
    assert (crowds["ap"], "count as objects" in note) == (expected["ap"], True)
    box, note = score(lambda rows: rows.append(rows[-1] | {"segmentation": [], "bbox": [2, 2, 12, 12]}))
    assert (box["ap"], note.endswith("ignored: 1.")) == (expected["ap"], True)
    boxes, _ = score(lambda rows: [row.pop("segmentation") for row in rows])
    assert (boxes["ap"], boxes["box_ap"]) == (None, expected["box_ap"])
    square = [2, 2, 40, 2, 40, 30, 2, 30]
    assert score(lambda rows: rows[-1].update(segmentation=square)) == score(
        lambda x: x[-1].update(segmentation=[square])
    )


@needs_shared
def test_the_everyday_examples():
    folder = SHARED / "oddities/everyday/labels"
    plain = scores(folder / "walk", folder / "plain.json")
    for name in ("hash-prefix", "hash-suffix", "one-box"):
        assert scores(folder / "walk", folder / f"{name}.json") == plain
    for name in ("flat-polygon", "youtube-vis", "all-crowds"):
        assert scores(folder / "walk", folder / f"{name}.json")["ap50"] > 0
