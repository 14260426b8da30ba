"""A store as one HDF5 file and back, without loss. Only filters that every HDF5 reader has are used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import Files, holds_other_files, replacing
from f2f.core.records import parse, sha256, to_json
from f2f.storage import layout
from f2f.storage.arrays import clip_arrays
from f2f.storage.basis import Basis
from f2f.storage.header import Header, basis_arrays
from f2f.storage.records import Clip, Manifest
from f2f.storage.store import FeatureStore
from f2f.storage.writer import begin_clip, commit_clip, sweep, write_block

_FILTERS = {"compression": "gzip", "compression_opts": 1, "shuffle": True, "fletcher32": True}


def export_store(store: FeatureStore, path: Path, *, features: bool, advance: Callable[[int], None]) -> None:
    """Write the stored arrays and, with `features`, each level decoded to float16 as well."""
    pyramid = store.manifest.pyramid
    decoded = pyramid.levels if features else ()
    # HDF5 crashes when it cannot write a cached chunk as it closes, so on a full disk none may be cached.
    with replacing(path) as partial, partial.open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.attrs["f2f"] = to_json(store.manifest.sealed()).decode()
        file["detector"] = np.frombuffer(store.header.detector(), np.uint8)
        for name, values in basis_arrays(store.header.basis).items():
            file[f"{layout.BASIS}/{name}"] = values
        file.create_group(layout.CLIPS)
        for name in store.clips:
            clip = store.record(name)
            node = file.create_group(clip.folder)
            node.attrs["name"], node["record"], node["frames"] = name, to_json(clip.sealed()), clip.frames
            for array_name, array in clip_arrays(store.manifest, clip).items():
                chunks = tuple(map(min, array.chunk, array.shape))
                node.create_dataset(array_name, array.shape, array.dtype, chunks=chunks, **_FILTERS)
            for level in decoded:
                shape = (pyramid.width(level), *pyramid.grid(clip.size, level))
                node.create_dataset(
                    f"features/p{level}", (len(clip.frames), *shape), "float16", chunks=(1, 1, *shape[1:]), **_FILTERS
                )
            for start, stop in _blocks(clip):
                for array_name in store.manifest.arrays:
                    node[array_name][start:stop] = store.stored(name, array_name, start, stop)
                for level in decoded:
                    for at in range(start, stop):
                        node[f"features/p{level}"][at] = store.features(name, level, at, at + 1)[0].half().numpy()
                advance(stop - start)


def exported_frames(path: Path) -> int:
    with _opened(path) as file:
        return sum(len(node["frames"]) for node in file[layout.CLIPS].values())


def import_store(path: Path, files: Files, advance: Callable[[int], None]) -> None:
    """Make a store from an export, or finish making it. Clips that the store already has are left alone."""
    with _opened(path) as file:
        manifest = Manifest.unsealed(parse(file.attrs["f2f"], str(path)), str(path))
        basis = b"".join(file[layout.BASIS][name][()].tobytes() for name in ("mean", "analysis", "synthesis"))
        detector = file["detector"][()].tobytes()
        if (sha256(basis), sha256(detector)) != (manifest.basis, manifest.detector_file):
            raise DamagedError("its basis or its detector fails its checksum")
        exists = Header.is_at(files)
        if Header.open(files).manifest != manifest if exists else holds_other_files(files, layout.BEFORE_ROOT):
            raise F2FError(f"{files.location} holds something other than the store in {path}. Import to a new folder.")
        with files.lock():
            header = Header.create(files, manifest, Basis.from_bytes(manifest.pyramid, basis), detector)
            present, added = set(FeatureStore(header).clips), []
            for node in file[layout.CLIPS].values():
                clip = Clip.unsealed(parse(node["record"][()], node.name), node.name)
                if clip.name not in present:
                    added.append(_import_clip(header, clip, node))
                advance(len(clip.frames))
            sweep(header, added)


def _import_clip(header: Header, clip: Clip, node: h5py.Group) -> Clip:
    if any(node[name].shape != array.shape for name, array in clip_arrays(header.manifest, clip).items()):
        raise DamagedError(f"the arrays of clip {clip.name!r} have the wrong shape")
    begin_clip(header, clip)
    blocks = {}
    for number, (start, stop) in enumerate(_blocks(clip)):
        setting = clip.blocks[number].setting
        arrays = {name: node[name][start:stop] for name in header.manifest.arrays}
        if setting:
            arrays |= {name: arrays[name][:, :, : setting.codes] for name in header.manifest.pyramid.names}
        blocks[number] = write_block(header, clip.folder, clip.size, number, clip.blocks[number], arrays)
    return commit_clip(header, clip, blocks)


def _blocks(clip: Clip) -> Iterator[tuple[int, int]]:
    for start in range(0, len(clip.frames), layout.BLOCK_FRAMES):
        yield start, min(start + layout.BLOCK_FRAMES, len(clip.frames))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError, DamagedError) as error:
        raise F2FError(f"Cannot import {path}: {error}. Pass a whole file from `f2f store export`.") from error
