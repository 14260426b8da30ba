"""Adding clips to a store, in an order that leaves it true wherever the process dies.

Shards come first, then a receipt for each finished run of blocks, and the clip's record last. Everything
written is a function of the source alone, so work that is done twice gives the same bytes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from f2f.core.errors import DamagedError
from f2f.core.files import PARTIAL
from f2f.core.records import Record, parse, sha256, to_json
from f2f.storage import layout
from f2f.storage.arrays import clip_array, clip_metadata
from f2f.storage.header import Header
from f2f.storage.records import Block, Clip, Shard, folder_stem

_RECEIPTS = "unfinished"


class _Receipt(Record):
    blocks: tuple[tuple[int, Block], ...]


def write_block(
    header: Header, folder: str, size: tuple[int, int], number: int, block: Block, arrays: Mapping[str, np.ndarray]
) -> Block:
    """Compress and write one block of every array. Any process may, as long as no other has the same block."""
    shards = {}
    for name, values in arrays.items():
        array = clip_array(header.manifest, name, len(values), size)
        data = array.encode(values)
        header.files.write(f"{folder}/{name}/{array.key(number)}", data)
        shards[name] = Shard(bytes=len(data), sha256=sha256(data))
    return block.model_copy(update={"shards": shards})


def begin_clip(header: Header, clip: Clip) -> dict[int, Block]:
    """Write the clip's Zarr metadata, and return the blocks that an interrupted run finished."""
    for key, data in clip_metadata(header.manifest, clip).items():
        header.files.write(key, data)
    blocks: dict[int, Block] = {}
    for key in header.files.walk(f"{clip.folder}/{_RECEIPTS}"):
        with suppress(DamagedError):  # its blocks are then made again
            blocks.update(_Receipt.unsealed(parse(header.files.read(key), key), key).blocks)
    return blocks


def note_blocks(header: Header, clip: Clip, blocks: Mapping[int, Block]) -> None:
    receipt = _Receipt(blocks=tuple(blocks.items()))
    header.files.write(f"{clip.folder}/{_RECEIPTS}/{min(blocks)}.json", to_json(receipt.sealed()))


def commit_clip(header: Header, clip: Clip, blocks: Mapping[int, Block]) -> Clip:
    whole = clip.model_copy(update={"blocks": tuple(blocks[number] for number in range(clip.block_count))})
    header.files.write(layout.record_key(clip.name), to_json(whole.sealed()))
    return whole


def delete_clip(header: Header, clip: Clip) -> None:
    """The record goes first, so that no reader meets a clip without its shards."""
    for key in [layout.record_key(clip.name), *header.files.walk(clip.folder)]:
        header.files.delete(key)


def sweep(header: Header, finished: Iterable[Clip]) -> None:
    """Delete half-written files, and the receipts and earlier versions of clips that are now whole."""
    folders = {folder_stem(clip.name): clip.folder for clip in finished}
    for key in list(header.files.walk()):
        current = folders.get(key.partition("-")[0])
        outdated = current and (not key.startswith(f"{current}/") or key.startswith(f"{current}/{_RECEIPTS}/"))
        if outdated or key.endswith(PARTIAL):
            header.files.delete(key)
