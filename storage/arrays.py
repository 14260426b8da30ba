"""The Zarr nodes of a clip."""

from f2f.core.records import to_json
from f2f.storage import layout, nodes, shards
from f2f.storage.records import Clip, Manifest
from f2f.storage.shards import ShardedArray

_CHUNK_FRAMES, _CHUNK_TILES, _CHUNK_CELLS = 2, 6, 16
"""Small enough that a training crop decodes little that it does not need, large enough to compress well."""


def clip_array(manifest: Manifest, name: str, frames: int, size: tuple[int, int]) -> ShardedArray:
    """A level's array, or `objectness`, of a clip of frames of (height, width) `size`."""
    shard, shape = layout.BLOCK_FRAMES, manifest.pyramid
    if name == layout.OBJECTNESS:
        cells = shape.grid(size, layout.OBJECTNESS_LEVEL)
        return ShardedArray((frames, *cells), "uint8", shard, (shard, *cells), ("frame", "y", "x"))
    level = int(name[1:])
    cells, channels = shape.grid(size, level), shape.width(level)
    if manifest.calibration.setting is None:
        chunk = (1, channels, *(min(side, _CHUNK_CELLS) for side in cells))
        return ShardedArray((frames, channels, *cells), "float16", shard, chunk, ("frame", "channel", "y", "x"))
    return coded_array(frames, channels, manifest.calibration.model_codes, cells)


def coded_array(frames: int, channels: int, model_codes: int, cells: tuple[int, ...]) -> ShardedArray:
    tiles = [-(-side // layout.TILE) for side in cells]
    return ShardedArray(
        shape=(frames, layout.TILE**2, channels, *tiles),
        dtype="int16",
        shard_length=layout.BLOCK_FRAMES,
        chunk=(_CHUNK_FRAMES, layout.TILE**2, min(model_codes, channels), *(min(side, _CHUNK_TILES) for side in tiles)),
        axes=("frame", "coefficient", "code", "tile_y", "tile_x"),
        fill=layout.ZERO,
    )


def clip_arrays(manifest: Manifest, clip: Clip) -> dict[str, ShardedArray]:
    return {name: clip_array(manifest, name, len(clip.frames), clip.size) for name in manifest.arrays}


def clip_metadata(manifest: Manifest, clip: Clip) -> dict[str, bytes]:
    """The clip's `zarr.json` files by key. f2f derives them from the record; they are there for other readers."""
    arrays = clip_arrays(manifest, clip).items()
    described = {f"{clip.folder}/{name}/zarr.json": shards.metadata(array) for name, array in arrays}
    return {f"{clip.folder}/zarr.json": nodes.group(name=clip.name)} | described


def shard_keys(manifest: Manifest, clip: Clip, block: int) -> dict[str, str]:
    """By array, the key of the block's shard."""
    return {name: f"{clip.folder}/{name}/{array.key(block)}" for name, array in clip_arrays(manifest, clip).items()}


def clip_bytes(manifest: Manifest, clip: Clip) -> int:
    """The size of all the clip's files, without touching any."""
    described = sum(map(len, [to_json(clip.sealed()), *clip_metadata(manifest, clip).values()]))
    return described + sum(shard.bytes for block in clip.blocks for shard in block.shards.values())
