"""Zarr v3 shards, with core codecs only.

zarr-python reads a lost shard as zeros and is slow on small chunks, and TensorStore aborts in a forked DataLoader
worker. So the few bytes of framing around the compressed chunks are handled here, and tested against both.
`benchmarks/shards.py` measures what that gains.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import google_crc32c
import numpy as np
from numcodecs import blosc

from f2f.core.errors import DamagedError
from f2f.core.files import Files
from f2f.storage import nodes

blosc.use_threads = False  # its own threads order a chunk's parts differently from run to run

_EFFORT = 3
_ABSENT = 2**64 - 1


@dataclass(frozen=True)
class ShardedArray:
    """An array cut along its first axis into shards of `shard_length`, and each shard into chunks."""

    shape: tuple[int, ...]
    dtype: str
    shard_length: int
    chunk: tuple[int, ...]
    axes: tuple[str, ...]
    fill: int = 0

    @property
    def chunks(self) -> tuple[int, ...]:
        """Chunks along each axis of one shard."""
        return tuple(-(-size // side) for size, side in zip((self.shard_length, *self.shape[1:]), self.chunk))

    def key(self, shard: int) -> str:
        return f"c.{shard}" + ".0" * (len(self.shape) - 1)

    def encode(self, values: np.ndarray) -> bytes:
        """One shard. `values` may stop short on any axis; readers get the fill value beyond it."""
        index = np.full((*self.chunks, 2), _ABSENT, "<u8")
        shard = bytearray()
        for position in np.ndindex(*(-(-size // side) for size, side in zip(values.shape, self.chunk))):
            part = values[tuple(slice(at * side, (at + 1) * side) for at, side in zip(position, self.chunk))]
            chunk = np.full(self.chunk, self.fill, self.dtype)
            chunk[tuple(map(slice, part.shape))] = part
            data = _sealed(blosc.compress(chunk, b"zstd", _EFFORT, blosc.SHUFFLE))
            index[position] = len(shard), len(data)
            shard += data
        return bytes(shard + _sealed(index.tobytes()))

    def read_into(self, out: np.ndarray, corner: Sequence[int], files: Files, key: str, size: int) -> None:
        """Fill `out` with the part of the shard at `key`, `size` bytes long, that starts at `corner`."""
        length = 16 * math.prod(self.chunks) + 4
        (tail,) = files.read_ranges(key, [(size - length, length)])
        index = np.frombuffer(_opened(tail, length, key), "<u8").reshape(*self.chunks, 2)
        spans = [_spans(start, extent, side) for start, extent, side in zip(corner, out.shape, self.chunk)]
        ranges = index[tuple(slice(axis[0][0], axis[-1][0] + 1) for axis in spans)].reshape(-1, 2).tolist()
        if [_ABSENT, _ABSENT] in ranges:
            raise DamagedError(f"{key} lacks a chunk")
        chunk = np.empty(self.chunk, self.dtype)
        for parts, (_, length), data in zip(itertools.product(*spans), ranges, _read_all(files, key, ranges)):
            blosc.decompress(_opened(data, length, key), chunk)
            _, inside, outside = zip(*parts)
            out[outside] = chunk[inside]


@lru_cache(4096)
def metadata(array: ShardedArray) -> bytes:
    """Its `zarr.json`."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    return nodes.array(
        shape=array.shape,
        dtype=array.dtype,
        chunks=array.chunk,
        shards=tuple(count * side for count, side in zip(array.chunks, array.chunk)),
        compressors=[BloscCodec(cname="zstd", clevel=_EFFORT, shuffle="shuffle"), Crc32cCodec()],
        fill_value=array.fill,
        dimension_names=array.axes,
    )[nodes.METADATA]


def _read_all(files: Files, key: str, ranges: Sequence[Sequence[int]]) -> Iterator[bytes]:
    """The bytes of each (offset, length). Neighbours are fetched in one request."""
    runs: list[list[int]] = []  # the edges of adjacent chunks
    for offset, length in ranges:
        if not runs or runs[-1][-1] != offset:
            runs.append([offset])
        runs[-1].append(offset + length)
    for edges, data in zip(runs, files.read_ranges(key, [(edges[0], edges[-1] - edges[0]) for edges in runs])):
        yield from (data[start - edges[0] : stop - edges[0]] for start, stop in itertools.pairwise(edges))


def _spans(start: int, extent: int, side: int) -> list[tuple[int, slice, slice]]:
    """For each chunk that a stretch of one axis touches: its number, the part of it, and the part of the stretch."""
    spans = []
    for number in range(start // side, (start + extent - 1) // side + 1):
        low, high = max(start, number * side), min(start + extent, (number + 1) * side)
        spans.append((number, slice(low - number * side, high - number * side), slice(low - start, high - start)))
    return spans


def _sealed(data: bytes) -> bytes:
    return data + google_crc32c.value(data).to_bytes(4, "little")


def _opened(data: bytes, length: int, key: str) -> bytes:
    if len(data) != length:
        raise DamagedError(f"{key} is missing or cut short")
    content = data[:-4]
    if google_crc32c.value(content) != int.from_bytes(data[-4:], "little"):
        raise DamagedError(f"{key} fails its checksum")
    return content
