"""The shard framing, against the two reference implementations of Zarr."""

import numpy as np
import pytest
import tensorstore
import zarr

import f2f
from f2f.core.files import Folder
from f2f.storage.shards import ShardedArray, metadata


def random_array(seed, folder):
    random = np.random.default_rng(seed)
    shape = (int(random.integers(1, 9)), *map(int, random.integers(1, 14, random.integers(1, 4))))
    chunk = (int(random.choice([1, 2, 8])), *map(int, random.integers(1, 7, len(shape) - 1)))
    array = ShardedArray(
        shape, str(random.choice(["int16", "uint8", "float16"])), 8, chunk, tuple("abcd"[: len(shape)])
    )
    (folder / "zarr.json").write_bytes(metadata(array))
    return array, random.integers(1, 250, shape).astype(array.dtype), random


@pytest.mark.parametrize("seed", range(15))
def test_zarr_and_tensorstore_read_what_is_written(seed, tmp_path):
    array, values, _ = random_array(seed, tmp_path)
    (tmp_path / array.key(0)).write_bytes(array.encode(values))
    assert np.array_equal(zarr.open_array(tmp_path, mode="r")[:], values)
    opened = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path)}}).result()
    assert np.array_equal(opened.read().result(), values)


@pytest.mark.parametrize("seed", range(15))
def test_any_part_of_what_zarr_writes_is_read(seed, tmp_path):
    array, values, random = random_array(seed, tmp_path)
    zarr.open_array(tmp_path, mode="r+")[:] = values
    for _ in range(10):
        window = tuple(slice(*sorted(random.choice(size + 1, 2, replace=False))) for size in array.shape)
        out = np.empty_like(values[window])
        size = (tmp_path / array.key(0)).stat().st_size
        array.read_into(out, [part.start for part in window], Folder(tmp_path), array.key(0), size)
        assert np.array_equal(out, values[window])


def test_every_flipped_bit_is_noticed(tmp_path):
    array = ShardedArray((2, 4), "int16", 2, (1, 2), ("a", "b"))
    data = array.encode(np.arange(8).reshape(2, 4))
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        (tmp_path / "shard").write_bytes(damaged)
        with pytest.raises(f2f.DamagedError):
            array.read_into(np.empty((2, 4), "int16"), (0, 0), Folder(tmp_path), "shard", len(data))
