import json
import shutil

import pytest
from support import DETECTOR, cli, flip_bit, tree

import f2f
from f2f.core.files import Folder
from f2f.storage.header import Header

HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip_bit,
    "flipped at the end": lambda path: flip_bit(path, 1),
}


def shard(store, level="p3", block=1):
    return next((store / f2f.FeatureStore.open(store).record("long").folder / level).glob(f"c.{block}.*"))


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_shard_is_an_error_then_listed_then_repaired_alone(own_store, store, videos, harm):
    HARMS[harm](shard(own_store))
    features = f2f.FeatureStore.open(own_store)
    with pytest.raises(f2f.DamagedError, match="Clip 'long', p3"):
        features.features("long", 3, 8, 16)
    assert features.read("long", 0, 3).any()
    assert [(d.clip, d.level, d.block) for d in f2f.store.verify(own_store).damage] == [("long", "p3", 1)]
    assert f2f.extract(videos, own_store, workers=1).frames == 8
    assert tree(own_store) == tree(store)


@pytest.mark.parametrize("harm", ["missing", "flipped"])
@pytest.mark.parametrize(
    "pattern",
    ["index/long.json", "clips/*/p2/zarr.json", "clips/*/objectness/c.0*", "basis/patterns/c.*", "detector.*"],
)
def test_other_files_are_checked_and_repaired_too(own_store, store, videos, pattern, harm):
    HARMS[harm](min(own_store.glob(pattern)))
    assert len(f2f.store.verify(own_store).damage) == 1
    f2f.extract(videos, own_store, detector=DETECTOR, workers=1)
    assert tree(own_store) == tree(store)


def test_a_whole_shard_in_the_wrong_place_is_noticed(own_store):
    shutil.copy(shard(own_store, block=0), shard(own_store))
    assert not f2f.store.verify(own_store).ok
    with pytest.raises(f2f.DamagedError):
        f2f.FeatureStore.open(own_store).read("long", 24, 3)


@pytest.mark.parametrize("key", ["zarr.json", "basis/synthesis/c.0.0", "backup/root.json", "backup/basis.bin"])
@pytest.mark.parametrize("harm", HARMS)
def test_the_root_and_the_basis_survive_the_loss_of_either_copy(own_store, store, videos, key, harm):
    HARMS[harm](own_store / key)
    read, expected = (f2f.FeatureStore.open(path).read("long", 0, 2) for path in (own_store, store))
    assert read.equal(expected)
    assert [damage.file for damage in f2f.store.verify(own_store).damage] == [key]
    assert f2f.extract(videos, own_store, workers=1).frames == 0
    assert tree(own_store) == tree(store)


def test_no_single_byte_of_the_root_matters(own_store):
    root, expected = (own_store / "zarr.json").read_bytes(), Header.open(Folder(own_store)).manifest
    for at in range(len(root)):
        (own_store / "zarr.json").write_bytes(root[:at] + bytes([root[at] ^ 1 << at % 2]) + root[at + 1 :])
        assert Header.open(Folder(own_store)).manifest == expected


@pytest.mark.parametrize("keys", [("zarr.json", "backup/root.json"), ("basis/mean/c.0.0", "backup/basis.bin")])
@pytest.mark.parametrize("harm", ["missing", "flipped"])
def test_a_store_that_lost_both_copies_is_never_read_or_calibrated_anew(own_store, videos, keys, harm):
    for key in keys:
        HARMS[harm](own_store / key)
    with pytest.raises(f2f.DamagedError, match="Restore it"):
        f2f.FeatureStore.open(own_store).read("long", 0, 2)
    with pytest.raises(f2f.DamagedError, match="Restore it"):
        f2f.extract(videos, own_store, detector=DETECTOR, workers=1)


def test_verify_exits_with_the_damage(own_store):
    assert cli("store", "verify", own_store).returncode == 0
    shard(own_store).unlink()
    done = cli("store", "verify", own_store, "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["damage"][0]["clip"] == "long"
