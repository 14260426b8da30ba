"""The part of a store that all its clips share: the manifest, the basis and the detector."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from f2f.storage import layout
from f2f.storage.arrays import group
from f2f.storage.errors import DamagedError, F2FError
from f2f.storage.files import Files
from f2f.storage.records import Manifest, parse, sha256, to_json

if TYPE_CHECKING:
    from f2f.storage.basis import Basis

_RESTORE = (
    f"So is its copy in `{layout.BACKUP}`. Restore it from the `store` folder of a run that was trained on this store."
)


@dataclass(frozen=True, eq=False)
class Header:
    """The manifest and the basis are each kept twice. Whichever copy is whole is read."""

    files: Files
    manifest: Manifest

    @staticmethod
    def is_at(files: Files) -> bool:
        """Whether there is a store, whole or damaged."""
        roots = map(files.read, (layout.ROOT, layout.BACKUP_ROOT))
        return any(root is not None for root in roots) or any(files.walk(layout.INDEX))

    @classmethod
    def open(cls, files: Files) -> Header:
        root = files.read(layout.ROOT)
        if root is None and not cls.is_at(files):
            raise F2FError(f"There is no feature store at {files.location}. Check the path, or run `f2f extract`.")
        try:
            return cls(files, _manifest(root, files.location))
        except F2FError as error:
            backup = files.read(layout.BACKUP_ROOT) or b""
            # An altered byte can also make the root seem newer or foreign, but it leaves its length as it was.
            if isinstance(error, DamagedError) or len(backup) == len(root or b""):
                with suppress(F2FError):
                    return cls(files, _manifest(backup, files.location))
            if isinstance(error, DamagedError):
                raise DamagedError(f"{error}. {_RESTORE}") from error
            raise

    @classmethod
    def create(cls, files: Files, manifest: Manifest, basis: Basis, detector: bytes) -> Header:
        """Write the root last: until it is there, the place is not a store."""
        files.write(layout.DETECTOR, detector)
        for key, data in shared_files(manifest, basis).items():
            files.write(key, data)
        return cls(files, manifest)

    @cached_property
    def basis(self) -> Basis:
        import torch  # here, so that listing and checking a store do not wait for it

        from f2f.storage.basis import Basis

        for keys in ([f"{layout.BASIS}/{name}/c.0.0" for name in layout.BASIS_ARRAYS], [layout.BACKUP_BASIS]):
            data, channels = b"".join(self.files.read(key) or b"" for key in keys), self.manifest.channels
            if sha256(data) == self.manifest.basis:
                rows = np.split(np.frombuffer(data, "<f4").reshape(-1, channels), [-2 * channels, -channels])
                return Basis(*map(torch.tensor, rows))
        raise DamagedError(f"{self.files.location}/{layout.BASIS} is missing or altered. {_RESTORE}")

    def detector(self) -> bytes:
        """The detector, as a safetensors file."""
        data = self.files.read(layout.DETECTOR) or b""
        if sha256(data) != self.manifest.detector_file:
            raise DamagedError(
                f"{self.files.location}/{layout.DETECTOR} is missing or altered. "
                "Run `f2f extract` on the store with the `--detector` that it was made with."
            )
        return data


def _manifest(root: bytes | None, location: str) -> Manifest:
    where = f"{location}/{layout.ROOT}"
    attributes = parse(root, where).get("attributes")
    sealed = attributes.get("f2f") if isinstance(attributes, dict) else None
    if not isinstance(sealed, dict):
        raise F2FError(f"{location} is a Zarr store, but not one of f2f's. Check the path.")
    return Manifest.unsealed(sealed, where)


def shared_files(manifest: Manifest, basis: Basis) -> dict[str, bytes]:
    """By key, in the order of writing: the group of clips, the basis, the tiles' patterns, the backup and the root."""
    import torch

    from f2f.storage.codec import patterns

    nodes = {f"{layout.BASIS}/zarr.json": group(), f"{layout.CLIPS}/zarr.json": group()}
    for name, values in (vars(basis) | {"patterns": torch.stack([patterns(level) for level in layout.LEVELS])}).items():
        nodes[f"{layout.BASIS}/{name}/c" + ".0" * values.ndim] = values.numpy().tobytes()
        nodes[f"{layout.BASIS}/{name}/zarr.json"] = to_json(
            {
                "zarr_format": 3,
                "node_type": "array",
                "shape": values.shape,
                "data_type": "float32",
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": values.shape}},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
                "fill_value": "NaN",
                "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            }
        )
    root = group(f2f=manifest.sealed())
    if manifest.version > 1:
        nodes[layout.BACKUP_BASIS] = b"".join(values.numpy().tobytes() for values in vars(basis).values())
        nodes[layout.BACKUP_ROOT] = root
    return nodes | {layout.ROOT: root}
