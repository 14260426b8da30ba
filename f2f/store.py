"""`f2f store`: looking after a feature store."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from f2f.pipeline.runtime.console import progress
from f2f.storage import integrity, layout
from f2f.storage.arrays import clip_bytes
from f2f.storage.catalog import Catalog
from f2f.storage.errors import F2FError
from f2f.storage.files import local_path, open_files, sole_writer

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class StoreInfo:
    store: str
    version: int
    clips: int
    frames: int
    bytes: int
    """Of all files but the detector's."""
    float32_bytes: int
    ratio: float
    codec: str
    quality: str
    agreement: dict[str, Any] | None
    """That of the calibration."""
    clip_agreement: dict[str, dict[str, Any] | None]
    """By clip; None where the frames that were checked held no object, or none was checked."""
    cuts: int
    channels: int
    model_codes: int
    sampling: dict[str, Any]
    detector: str


@dataclass(frozen=True)
class Verification:
    store: str
    ok: bool
    clips: int
    damage: list[integrity.Damage]


def info(store: PathLike) -> StoreInfo:
    """What a store holds, and how small and how faithful it is."""
    catalog = Catalog.open(store)
    manifest, calibration = catalog.manifest, catalog.manifest.calibration
    clips = [catalog.record(name) for name in catalog.clips]
    cells = sum(
        len(clip.frames) * math.prod(layout.grid(clip.size, level)) for clip in clips for level in layout.LEVELS
    )
    shared = [
        layout.ROOT,
        *catalog.files.walk(layout.BASIS),
        *catalog.files.walk(layout.BACKUP),
        f"{layout.CLIPS}/zarr.json",
    ]
    size = sum(len(catalog.files.read(key) or b"") for key in shared) + sum(
        clip_bytes(manifest, clip) for clip in clips
    )
    return StoreInfo(
        store=catalog.files.location,
        version=manifest.version,
        clips=len(clips),
        frames=sum(len(clip.frames) for clip in clips),
        bytes=size,
        float32_bytes=4 * manifest.channels * cells,
        ratio=round(4 * manifest.channels * cells / size, 1),
        codec="auto" if calibration.setting else "float16",
        quality=manifest.quality,
        agreement=calibration.agreement.model_dump() if calibration.agreement else None,
        clip_agreement={clip.name: clip.agreement.model_dump() if clip.agreement else None for clip in clips},
        cuts=sum(len(clip.shots) - 1 for clip in clips),
        channels=manifest.channels,
        model_codes=calibration.model_codes,
        sampling={"input_size": "native"} | manifest.sampling.model_dump(mode="json"),
        detector=manifest.detector,
    )


def verify(store: PathLike) -> Verification:
    """Read every byte and list the damage. Nothing is changed."""
    catalog = Catalog.open(store)
    damage = [*integrity.check_header(catalog.header), *integrity.check_unfinished(catalog)]
    with progress("Verifying clips", len(catalog.clips)) as advance:
        for name in catalog.clips:
            damage += integrity.check_clip(catalog, name)
            advance(1)
    return Verification(catalog.files.location, not damage, len(catalog.clips), damage)


def export(store: PathLike, out: PathLike, *, features: bool = False, overwrite: bool = False) -> Path:
    """Write the store as one HDF5 file. With `features`, it also holds the levels decoded to float16."""
    from f2f.storage.hdf5 import export_store
    from f2f.storage.store import FeatureStore

    source, path = FeatureStore.open(store), local_path(out)
    with sole_writer(path), progress("Exporting frames", sum(map(len, map(source.frames, source.clips)))) as advance:
        if path.exists() and not overwrite:
            raise F2FError(f"{path} exists. Pass another name, or --overwrite.")
        export_store(source, path, features=features, advance=advance)
    return path


def import_(file: PathLike, store: PathLike) -> StoreInfo:
    """Make a store from a file that `export` wrote."""
    from f2f.storage.hdf5 import exported_frames, import_store

    path = local_path(file)
    with progress("Importing frames", exported_frames(path)) as advance:
        import_store(path, open_files(store), advance)
    return info(store)
