"""The part of a store that all its clips share: the manifest, the basis and the detector."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import Files
from f2f.core.records import parse, sha256
from f2f.storage import layout, nodes
from f2f.storage.records import Manifest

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
        from f2f.storage.basis import Basis  # here, so that listing a store does not wait for PyTorch

        shape = self.manifest.pyramid
        chunk = "c.0.0" if shape.shared else "c.0.0.0"
        chunks = [f"{layout.BASIS}/{key}" for key in ("mean/c.0.0", f"analysis/{chunk}", f"synthesis/{chunk}")]
        for keys in (chunks, [layout.BACKUP_BASIS]):
            data = b"".join(self.files.read(key) or b"" for key in keys)
            if sha256(data) == self.manifest.basis:
                return Basis.from_bytes(shape, data)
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
    files = dict.fromkeys([f"{layout.BASIS}/zarr.json", f"{layout.CLIPS}/zarr.json"], nodes.group())
    for name, values in basis_arrays(basis).items():
        made = nodes.array(data=values, chunks=values.shape, compressors=None, fill_value=np.nan)
        files |= {f"{layout.BASIS}/{name}/{key}": data for key, data in made.items()}
    root = nodes.group(f2f=manifest.sealed())
    if manifest.version > 1:
        files |= {layout.BACKUP_BASIS: basis.to_bytes(), layout.BACKUP_ROOT: root}
    return files | {layout.ROOT: root}


def basis_arrays(basis: Basis) -> dict[str, np.ndarray]:
    """With the tiles' patterns, which other readers need to decode a store."""
    from f2f.storage.codec import patterns

    return basis.arrays | {"patterns": np.stack([patterns(level).numpy() for level in basis.shape.levels])}
