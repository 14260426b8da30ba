import h5py
import numpy as np
import pytest
import torch
import zarr
from support import flip_bit, tree

import f2f
from f2f.labels.cityscapes import find_gt_fine
from f2f.storage.store import Crop


def test_any_crop_of_any_window_equals_the_frames_read_whole(store):
    features, random = f2f.FeatureStore.open(store), np.random.default_rng(0)
    whole = torch.stack([features.read("long", frame, 2) for frame in features.frames("long")])
    for _ in range(25):
        (start, stop), (top, bottom), (left, right) = (sorted(random.choice(n + 1, 2, False)) for n in (40, 32, 64))
        crop = features.features("long", 2, start, stop, Crop(top, left, bottom - top, right - left))
        assert torch.allclose(crop, whole[start:stop, :, top:bottom, left:right], atol=1e-4)


@pytest.mark.parametrize("args", [("nope", 0, 2), ("long", 1, 2), ("long", 120, 2), ("long", -3, 2), ("long", 0, 6)])
def test_what_is_not_stored_is_an_error(store, args):
    with pytest.raises(f2f.F2FError):
        f2f.FeatureStore.open(store).read(*args)


def test_objectness_lies_on_the_true_objects(store, world, tmp_path):
    f2f.extract(world, tmp_path / "s", like=store, split="val", workers=1)
    features, on, off = f2f.FeatureStore.open(tmp_path / "s"), [], []
    for clip, (_, path) in zip(features.clips, find_gt_fine(world).images("val"), strict=True):
        labels = path.read()
        truth = np.any([mask.full(labels.size) for _, mask in labels.objects], axis=0)[4::8, 4::8]
        on += features.objectness(clip, 19)[truth].tolist()
        off += features.objectness(clip, 19)[~truth].tolist()
    assert np.mean(on) > 0.75
    assert np.mean(off) < 0.2


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_windows_work_with_dataloader_workers(store, context):
    features = f2f.FeatureStore.open(store)
    windows = features.windows(length=7, levels=[4])
    batches = list(torch.utils.data.DataLoader(windows, batch_size=15, num_workers=2, multiprocessing_context=context))
    assert len(windows) == sum(len(batch["clip"]) for batch in batches) == 11 + 34
    assert batches[-1]["frames"][-1].tolist() == features.frames("long")[-7:]
    assert torch.allclose(batches[-1]["p4"][-1, -1], features.read("long", 117, 4), atol=1e-4)


@pytest.mark.filterwarnings("ignore:Object at")
def test_plain_zarr_opens_the_hierarchy(store):
    root, features = zarr.open(store, mode="r"), f2f.FeatureStore.open(store)
    clips = {group.attrs["name"]: group for _, group in root["clips"].groups()}
    assert sorted(clips) == features.clips
    assert np.array_equal(clips["long"]["p3"][:], features.stored("long", "p3", 0, 40))


@pytest.mark.parametrize("codec", ["auto", "float16"])
def test_hdf5_is_plain_and_comes_back_bit_for_bit(store, videos, tmp_path, codec):
    original = tmp_path / "original"
    f2f.extract(videos / "day 1", original, like=store, codec=codec, workers=1)
    f2f.store.export(original, tmp_path / "s.h5", features=True)
    with h5py.File(tmp_path / "s.h5") as file:
        (clip,) = file["clips"].values()
        assert (clip.attrs["name"], clip["p2"].compression, clip["frames"][9]) == ("café", "gzip", 27)
        expected = f2f.FeatureStore.open(original).read("café", 27, 3)
        assert np.allclose(clip["features/p3"][9], expected, rtol=1e-3, atol=1e-3)
    f2f.store.import_(tmp_path / "s.h5", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(original)


def test_export_and_import_overwrite_nothing_and_take_no_damage(store, videos, tmp_path):
    file = f2f.store.export(store, tmp_path / "s.h5")
    with pytest.raises(f2f.F2FError, match="exists"):
        f2f.store.export(store, file)
    with pytest.raises(f2f.F2FError, match="holds something other"):
        f2f.store.import_(file, videos)
    with h5py.File(file) as opened:
        offset = next(iter(opened["clips"].values()))["p2"].id.get_chunk_info(0).byte_offset
    flip_bit(file, (offset + 20) / file.stat().st_size)
    with pytest.raises(f2f.F2FError, match=r"Cannot import .*s\.h5"):
        f2f.store.import_(file, tmp_path / "back")
