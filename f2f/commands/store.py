"""Look at, check, export and import feature stores."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from f2f.commands.options import Store
from f2f.core.errors import F2FError
from f2f.core.files import PathLike, local_path, open_files, sole_writer

if TYPE_CHECKING:
    from f2f.storage.integrity import Damage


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
    pyramid: dict[str, dict[str, int]]
    """By level, its `stride` and `channels`."""
    channels: int
    """Of the widest level."""
    model_codes: int
    sampling: dict[str, Any]
    detector: str

    def __str__(self) -> str:
        from rich.filesize import decimal

        sampling, agreement = self.sampling, "not measured"
        if self.agreement:
            agreement = "AP50 {ap50:.1f}, AP {ap:.1f}, on {objects} objects in {frames} frames".format(**self.agreement)
        checked = {name: own["ap"] for name, own in self.clip_agreement.items() if own}
        if checked:
            lowest = min(checked, key=checked.__getitem__)
            agreement += f"; the lowest of {len(checked)} clips is {lowest!r}, at AP {checked[lowest]:.1f}"
        size = sampling["input_size"]
        rows = {
            "store": f"{self.store} (format {self.version})",
            "clips": f"{self.clips:,}",
            "frames": f"{self.frames:,}, with {self.cuts:,} scene cuts",
            "input": "frames at their own size"
            if size == "native"
            else "shorter side {}, longer at most {}".format(*size),
            "step": f"{sampling['frame_step']} frames" if sampling["frame_step"] else f"{sampling['step_seconds']} s",
            "bytes": f"{decimal(self.bytes)}, without the detector",
            "ratio": f"{self.ratio:g}x smaller than float32 ({decimal(self.float32_bytes)})",
            "codec": f"auto, {self.quality} quality" if self.codec == "auto" else self.codec,
            "agreement": agreement if self.codec == "auto" else "to within float16's rounding",
            "detector": self.detector[:12],
            "pyramid": ", ".join(f"{name.upper()} of {own['channels']} channels" for name, own in self.pyramid.items()),
            "model input": f"the {self.model_codes} leading components",
        }
        return "\n".join(f"{name:<12} {value}" for name, value in rows.items())


@dataclass(frozen=True)
class Verification:
    store: str
    ok: bool
    clips: int
    damage: "list[Damage]"

    def __str__(self) -> str:
        if self.ok:
            return f"All {self.clips} clips of {self.store} are whole."
        repair = (
            f"{len(self.damage)} faults in {self.store}. Run `f2f extract` on its sources again to repair just these."
        )
        return "\n".join([*map(str, self.damage), repair])


def info(store: Store) -> StoreInfo:
    """Show what a store holds, and how small and how faithful it is.

    Example: f2f store info videos.zarr
    """
    from f2f.storage import layout
    from f2f.storage.arrays import clip_bytes
    from f2f.storage.catalog import Catalog

    catalog = Catalog.open(store)
    manifest, calibration = catalog.manifest, catalog.manifest.calibration
    clips = [catalog.record(name) for name in catalog.clips]
    shape = manifest.pyramid
    float32_bytes = sum(
        4 * len(clip.frames) * shape.width(level) * math.prod(shape.grid(clip.size, level))
        for clip in clips
        for level in shape.levels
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
        float32_bytes=float32_bytes,
        ratio=round(float32_bytes / size, 1),
        codec="auto" if calibration.setting else "float16",
        quality=manifest.quality,
        agreement=calibration.agreement.model_dump() if calibration.agreement else None,
        clip_agreement={clip.name: clip.agreement.model_dump() if clip.agreement else None for clip in clips},
        cuts=sum(len(clip.shots) - 1 for clip in clips),
        pyramid={
            name: {"stride": stride, "channels": width}
            for name, stride, width in zip(shape.names, shape.strides, shape.channels)
        },
        channels=manifest.channels,
        model_codes=calibration.model_codes,
        sampling={"input_size": "native"} | manifest.sampling.model_dump(mode="json"),
        detector=manifest.detector,
    )


def verify(store: Store) -> Verification:
    """Read every byte and list the damage, changing nothing. The command exits with 1 if there is any.

    Example: f2f store verify videos.zarr
    """
    from f2f.core.console import progress
    from f2f.storage import integrity
    from f2f.storage.catalog import Catalog

    catalog = Catalog.open(store)
    damage = [*integrity.check_header(catalog.header), *integrity.check_unfinished(catalog)]
    with progress("Verifying clips", len(catalog.clips)) as advance:
        for name in catalog.clips:
            damage += integrity.check_clip(catalog, name)
            advance(1)
    return Verification(catalog.files.location, not damage, len(catalog.clips), damage)


def export(
    store: Store,
    out: Annotated[PathLike, Argument(help="The HDF5 file to write.")],
    *,
    features: Annotated[bool, Option("--features", help="Add the decoded float16 features; far larger.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> Path:
    """Write a store as one HDF5 file that plain h5py reads.

    Example: f2f store export videos.zarr videos.h5
    """
    from f2f.core.console import progress
    from f2f.storage.hdf5 import export_store
    from f2f.storage.store import FeatureStore

    source, path = FeatureStore.open(store), local_path(out)
    with sole_writer(path), progress("Exporting frames", sum(map(len, map(source.frames, source.clips)))) as advance:
        if path.exists() and not overwrite:
            raise F2FError(f"{path} exists. Pass another name, or --overwrite.")
        export_store(source, path, features=features, advance=advance)
    return path


def import_(
    file: Annotated[PathLike, Argument(help="A file from `f2f store export`.")],
    store: Annotated[PathLike, Argument(help="A new folder or an s3:// URL.")],
) -> StoreInfo:
    """Make a store from an exported HDF5 file.

    Example: f2f store import videos.h5 videos.zarr
    """
    from f2f.core.console import progress
    from f2f.storage.hdf5 import exported_frames, import_store

    path = local_path(file)
    with progress("Importing frames", exported_frames(path)) as advance:
        import_store(path, open_files(store), advance)
    return info(store)
