"""The part of a store that all its clips share: the manifest, the basis and the detector."""

from __future__ import annotations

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

_RESTORE = "Restore it from a backup, or from the `store` folder of a run that was trained on this store."


@dataclass(frozen=True, eq=False)
class Header:
    files: Files
    manifest: Manifest

    @staticmethod
    def is_at(files: Files) -> bool:
        """Whether there is a store, whole or damaged."""
        return files.read(layout.ROOT) is not None or any(files.walk(layout.INDEX))

    @classmethod
    def open(cls, files: Files) -> Header:
        where, root = f"{files.location}/{layout.ROOT}", files.read(layout.ROOT)
        if root is None and not cls.is_at(files):
            raise F2FError(f"There is no feature store at {files.location}. Check the path, or run `f2f extract`.")
        try:
            sealed = (parse(root, where).get("attributes") or {}).get("f2f")
            if not isinstance(sealed, dict):
                raise F2FError(f"{files.location} is a Zarr store, but not one of f2f's. Check the path.")
            return cls(files, Manifest.unsealed(sealed, where))
        except DamagedError as error:
            raise DamagedError(f"{error}. {_RESTORE}") from error

    @classmethod
    def create(cls, files: Files, manifest: Manifest, basis: Basis, detector: bytes) -> Header:
        """Write the root last: until it is there, the place is not a store."""
        files.write(layout.DETECTOR, detector)
        for key, data in shared_nodes(basis).items():
            files.write(key, data)
        files.write(layout.ROOT, group(f2f=manifest.sealed()))
        return cls(files, manifest)

    @cached_property
    def basis(self) -> Basis:
        import torch  # here, so that listing and checking a store do not wait for it

        from f2f.storage.basis import Basis

        stored = [self.files.read(f"{layout.BASIS}/{name}/c.0.0") or b"" for name in layout.BASIS_ARRAYS]
        if sha256(b"".join(stored)) != self.manifest.basis:
            raise DamagedError(f"{self.files.location}/{layout.BASIS} is missing or altered. {_RESTORE}")
        return Basis(*(torch.tensor(np.frombuffer(data, "<f4")).view(-1, self.manifest.channels) for data in stored))

    def detector(self) -> bytes:
        """The detector, as a safetensors file."""
        data = self.files.read(layout.DETECTOR) or b""
        if sha256(data) != self.manifest.detector_file:
            raise DamagedError(
                f"{self.files.location}/{layout.DETECTOR} is missing or altered. "
                "Run `f2f extract` on the store with the `--detector` that it was made with."
            )
        return data


def shared_nodes(basis: Basis) -> dict[str, bytes]:
    """The Zarr nodes beside the root, by key: the basis, the tiles' patterns and the group of clips."""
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
    return nodes
