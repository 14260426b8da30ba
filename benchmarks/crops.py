"""Random training crops of P2, 7 frames by 48x48 cells, from the store and from float16 Zarr and HDF5.

Every reader gets two threads, a warm page cache and the same crops, and returns float32. The store gives the
codes that the default model trains on; the float16 files can only give all channels.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import tensorstore
import torch
import typer
import zarr
from common import frames_of, report

import f2f
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.storage.store import Crop

FRAMES, SIDE, THREADS, ROUNDS = 7, 48, 2, 3


def float16_readers(features: np.ndarray, folder: Path) -> dict:
    readers = {}
    for side in (16, 32):
        chunks = (1, features.shape[1], side, side)
        for compressor in ("lz4", "zstd"):
            path = folder / f"{compressor}{side}.zarr"
            shards = (8, *(-(-size // chunk) * chunk for size, chunk in zip(features.shape[1:], chunks[1:])))
            blosc = zarr.codecs.BloscCodec(cname=compressor, clevel=3, shuffle="shuffle")
            array = zarr.create_array(path, data=features, chunks=chunks, shards=shards, compressors=blosc)
            opened = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}"}).result()
            readers[f"zarr-python, Blosc {compressor}, {side}x{side}"] = array.__getitem__
            readers[f"TensorStore, Blosc {compressor}, {side}x{side}"] = lambda at, opened=opened: (
                opened[at].read().result()
            )
    file, chunks = h5py.File(folder / "features.h5", "w"), (1, features.shape[1], 16, 16)
    filters = {
        "Blosc zstd": hdf5plugin.Blosc("zstd", 3),
        "gzip": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    }
    for name, options in filters.items():
        readers[f"h5py, {name}, 16x16"] = file.create_dataset(name, data=features, chunks=chunks, **options).__getitem__
    return readers


def main(store: Path, video: Path, frames: int = 24) -> None:
    opened, clip, random = f2f.FeatureStore.open(store), video.stem, np.random.default_rng(0)
    backbone = ResNetFPN(stored_detector(opened.header).weights, torch.float32)
    decoded = zip(range(frames), frames_of(video, opened.frames(clip)[1]))
    features = np.stack([backbone(frame)[2][0].half().cpu().numpy() for _, (_, frame) in decoded])
    limits = (len(features) - FRAMES + 1, features.shape[2] - SIDE + 1, features.shape[3] - SIDE + 1)
    crops, codes = random.integers(limits, size=(24, 3)).tolist(), opened.manifest.calibration.model_codes
    torch.set_num_threads(1)

    def plain(read):
        return lambda t, y, x: torch.from_numpy(read(np.s_[t : t + FRAMES, :, y : y + SIDE, x : x + SIDE])).float()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as threads:
        readers = {name: plain(read) for name, read in float16_readers(features, Path(folder)).items()}
        others = list(readers)
        readers["f2f"] = lambda t, y, x: opened.codes(clip, 2, t, t + FRAMES, codes, Crop(y, x, SIDE, SIDE))
        readers["f2f, decoded to all channels"] = lambda t, y, x: opened.features(
            clip, 2, t, t + FRAMES, Crop(y, x, SIDE, SIDE)
        )
        rates = dict.fromkeys(readers, 0.0)
        for _ in range(ROUNDS):
            for name, read in readers.items():
                wanted, started = crops * (10 if name == "f2f" else 1), time.perf_counter()
                for _ in threads.map(lambda crop, read=read: read(*crop), wanted):
                    pass
                rates[name] = max(rates[name], len(wanted) / (time.perf_counter() - started))
    report(**rates, times_the_fastest_other=rates["f2f"] / max(rates[name] for name in others))


if __name__ == "__main__":
    typer.run(main)
