import shutil

import pytest
from support import DETECTOR, SIZE

import f2f
from f2f.synthetic.dataset import World, write_video, write_world


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Three drawn clips at 17 frames a second, of 40, 17 and 6 stored frames. Do not change them."""
    folder = tmp_path_factory.mktemp("videos")
    for seed, (name, seconds) in enumerate([("long", 7), ("day 1/café", 3), ("short", 1)], start=10):
        write_video(folder / f"{name}.mp4", SIZE, seconds, seed)
    return folder


@pytest.fixture(scope="session")
def store(videos, tmp_path_factory):
    """The store of `videos`. Do not change it."""
    path = tmp_path_factory.mktemp("store") / "store.zarr"
    f2f.extract(videos, path, detector=DETECTOR, workers=1)
    return path


@pytest.fixture
def own_store(store, tmp_path):
    return shutil.copytree(store, tmp_path / "store.zarr")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    write_world(root, World(SIZE, train_sequences=3, val_sequences=10, extra_stills=5))
    return root
