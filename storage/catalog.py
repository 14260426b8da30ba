"""Which clips a store holds, and their stored arrays as they are, before decoding."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import PathLike, open_files
from f2f.core.records import parse
from f2f.core.windows import FrameRange
from f2f.storage import layout
from f2f.storage.arrays import clip_array
from f2f.storage.header import Header
from f2f.storage.records import Clip

REPAIR = "Run `f2f extract` on its source again to repair it; `f2f store verify` lists all damage."


class Catalog:
    """The clips that were whole when the store was opened. A record is read when it is first needed."""

    def __init__(self, header: Header) -> None:
        self.header, self.files, self.manifest = header, header.files, header.manifest
        keys = (key.removeprefix(f"{layout.INDEX}/") for key in self.files.walk(layout.INDEX))
        names = (key.removesuffix(".json") for key in keys if key.endswith(".json") and "/._" not in f"/{key}")
        self._records: dict[str, Clip | None] = dict.fromkeys(sorted(names))

    @classmethod
    def open(cls, location: PathLike) -> Self:
        """Open the store in a folder or at an `s3://` URL, for reading."""
        return cls(Header.open(open_files(location)))

    @property
    def clips(self) -> list[str]:
        """The clips' names, sorted."""
        return list(self._records)

    def frames(self, clip: str) -> list[int]:
        """The stored frames' indices in the clip's source, counted from zero."""
        return list(self.record(clip).frames)

    def shots(self, clips: Iterable[str] | None = None) -> list[FrameRange]:
        """The runs of stored frames between scene cuts, of some clips or of all."""
        names = self.clips if clips is None else clips
        return [FrameRange(name, shot.start, shot.stop) for name in names for shot in self.record(name).shots]

    def record(self, clip: str) -> Clip:
        if clip not in self._records:
            raise F2FError(f"{self.files.location} has no clip {clip!r}. Its `clips` lists the names.")
        record = self._records[clip]
        if record is None:
            key = layout.record_key(clip)
            try:
                record = self._records[clip] = Clip.unsealed(parse(self.files.read(key), key), key)
            except DamagedError as error:
                raise DamagedError(f"Clip {clip!r} of {self.files.location} is damaged: {error}. {REPAIR}") from error
        return record

    def stored(self, clip: str, name: str, start: int, stop: int, region: Sequence[range] = ()) -> np.ndarray:
        """Positions `start` to `stop` of a clip's array. `region` limits the axes after the first."""
        record = self.record(clip)
        array = clip_array(self.manifest, name, len(record.frames), record.size)
        axes = [range(start, stop), *region, *map(range, array.shape[1 + len(region) :])]
        if not all(0 <= axis.start < axis.stop <= size for axis, size in zip(axes, array.shape)):
            raise F2FError(f"{axes} is not inside {name} of clip {clip!r}, whose shape is {array.shape}.")
        out = np.empty([len(axis) for axis in axes], array.dtype)
        for number in range(start // layout.BLOCK_FRAMES, (stop - 1) // layout.BLOCK_FRAMES + 1):
            block, first = record.blocks[number], number * layout.BLOCK_FRAMES
            part = out[max(first - start, 0) : first + layout.BLOCK_FRAMES - start]
            if block.setting and name != layout.OBJECTNESS:  # the codes that the block did not keep are zero
                kept = max(block.setting.codes - axes[2].start, 0)
                part[:, :, kept:] = array.fill
                part = part[:, :, :kept]
            corner = [max(start - first, 0), *(axis.start for axis in axes[1:])]
            key = f"{record.folder}/{name}/{array.key(number)}"
            try:
                if part.size:
                    array.read_into(part, corner, self.files, key, block.shards[name].bytes)
            except DamagedError as error:
                raise DamagedError(
                    f"Clip {clip!r}, {name}, of {self.files.location} is damaged: {error}. {REPAIR}"
                ) from error
        return out
