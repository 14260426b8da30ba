"""Whether f2f's own shard code pays: the same arrays, read and written by it, zarr-python and TensorStore.

Reads are training crops of P2, 7 frames by 48x48 cells of the leading codes. Writes are one block of P2. All are the
stored integers, with a warm page cache, from two threads.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorstore
import typer
import zarr
from common import report

import f2f
from f2f.core.files import Folder
from f2f.storage import shards
from f2f.storage.arrays import clip_array

FRAMES, TILES, THREADS, ROUNDS = 7, 12, 2, 3


def rate(work, items: list) -> float:
    times = []
    with ThreadPoolExecutor(THREADS) as threads:
        for _ in range(ROUNDS):
            started = time.perf_counter()
            list(threads.map(work, items))
            times.append(time.perf_counter() - started)
    return len(items) / min(times)


def others(path: Path, mode: str) -> dict:
    spec = {"driver": "zarr3", "kvstore": f"file://{path}/"}
    return {"zarr-python": zarr.open_array(path, mode=mode), "TensorStore": tensorstore.open(spec).result()}


def main(store: Path) -> None:
    opened = f2f.FeatureStore.open(store)
    clip = max(map(opened.record, opened.clips), key=lambda own: len(own.frames))
    array, codes = (
        clip_array(opened.manifest, "p2", len(clip.frames), clip.size),
        opened.manifest.calibration.model_codes,
    )
    limits = array.shape[0] - FRAMES + 1, array.shape[3] - TILES + 1, array.shape[4] - TILES + 1
    corners = np.random.default_rng(0).integers(limits, size=(100, 3)).tolist()
    crops = [np.s_[t : t + FRAMES, 0:16, 0:codes, y : y + TILES, x : x + TILES] for t, y, x in corners]

    def ours(crop: tuple) -> np.ndarray:
        return opened.stored(clip.name, "p2", crop[0].start, crop[0].stop, [range(x.start, x.stop) for x in crop[1:]])

    figures = {"crops read a second: f2f": rate(ours, crops)}
    for name, reader in others(store / clip.folder / "p2", "r").items():
        assert np.array_equal(reader[crops[0]], ours(crops[0]))
        figures[f"crops read a second: {name}"] = rate(lambda crop, reader=reader: np.asarray(reader[crop]), crops)

    block, numbers = opened.stored(clip.name, "p2", 0, 8), [0, 1]
    kept = block[:, :, : clip.blocks[0].setting.codes]
    with tempfile.TemporaryDirectory() as folder:
        files = Folder(folder)
        files.write("zarr.json", shards.metadata(array))
        figures["blocks written a second: f2f"] = rate(
            lambda at: files.write(array.key(at), array.encode(kept)), numbers
        )
        for name, writer in others(Path(folder), "r+").items():
            figures[f"blocks written a second: {name}"] = rate(
                lambda at, writer=writer: writer.__setitem__(np.s_[8 * at : 8 * at + 8], block), numbers
            )
    report(**figures)


if __name__ == "__main__":
    typer.run(main)
