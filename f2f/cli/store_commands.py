"""The `f2f store` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import f2f
from f2f.cli.running import AsJson, execute, new_app

if TYPE_CHECKING:
    from f2f.store import StoreInfo, Verification

app = new_app("Look at, check, export and import feature stores.")

Store = Annotated[str, Argument(help="A folder or an s3:// URL.")]


@app.command(epilog="Example: f2f store info videos.zarr")
def info(store: Store, as_json: AsJson = False) -> None:
    """Show clips, frames, bytes, ratio and agreement."""
    execute(lambda: f2f.store.info(store), _described, as_json)


@app.command(epilog="Example: f2f store verify videos.zarr")
def verify(store: Store, as_json: AsJson = False) -> None:
    """Read every byte and list the damage. Exits with 1 if there is any."""
    if not execute(lambda: f2f.store.verify(store), _verdict, as_json).ok:
        raise Exit(1)


@app.command(epilog="Example: f2f store export videos.zarr videos.h5")
def export(
    store: Store,
    out: Annotated[str, Argument(help="The HDF5 file to write.")],
    features: Annotated[bool, Option("--features", help="Add the decoded float16 features; far larger.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a store as one HDF5 file that plain h5py reads."""
    execute(
        lambda: {"file": str(f2f.store.export(store, out, features=features, overwrite=overwrite))},
        lambda result: f"Wrote {result['file']}.",
        as_json,
    )


@app.command("import", epilog="Example: f2f store import videos.h5 videos.zarr")
def import_(
    file: Annotated[str, Argument(help="A file from `f2f store export`.")], store: Store, as_json: AsJson = False
) -> None:
    """Make a store from an exported HDF5 file."""
    execute(lambda: f2f.store.import_(file, store), _described, as_json)


def _described(about: StoreInfo) -> str:
    from rich.filesize import decimal

    sampling, agreement = about.sampling, "not measured"
    if about.agreement:
        agreement = "AP50 {ap50:.1f}, AP {ap:.1f}, on {objects} objects in {frames} frames".format(**about.agreement)
    checked = {name: own["ap"] for name, own in about.clip_agreement.items() if own}
    if checked:
        lowest = min(checked, key=checked.__getitem__)
        agreement += f"; the lowest of {len(checked)} clips is {lowest!r}, at AP {checked[lowest]:.1f}"
    size = sampling["input_size"]
    rows = {
        "store": f"{about.store} (format {about.version})",
        "clips": f"{about.clips:,}",
        "frames": f"{about.frames:,}, with {about.cuts:,} scene cuts",
        "input": "frames at their own size" if size == "native" else "shorter side {}, longer at most {}".format(*size),
        "step": f"{sampling['frame_step']} frames" if sampling["frame_step"] else f"{sampling['step_seconds']} s",
        "bytes": f"{decimal(about.bytes)}, without the detector",
        "ratio": f"{about.ratio:g}x smaller than float32 ({decimal(about.float32_bytes)})",
        "codec": f"auto, {about.quality} quality" if about.codec == "auto" else about.codec,
        "agreement": agreement if about.codec == "auto" else "to within float16's rounding",
        "detector": f"{about.detector[:12]}, {about.channels} channels; forecasts use {about.model_codes} codes",
    }
    return "\n".join(f"{name:<10} {value}" for name, value in rows.items())


def _verdict(found: Verification) -> str:
    if found.ok:
        return f"All {found.clips} clips of {found.store} are whole."
    repair = (
        f"{len(found.damage)} faults in {found.store}. Run `f2f extract` on its sources again to repair just these."
    )
    return "\n".join([*map(str, found.damage), repair])
