"""Every file of weights: safetensors, with a JSON note and a checksum in its metadata. Reading runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import PathLike, explained, local_path, replacing
from f2f.core.records import to_json

_SEAL = "f2f"


class WeightFile(NamedTuple):
    tensors: Mapping[str, Tensor]
    note: Any = None
    metadata: Mapping[str, str] = {}

    def to_bytes(self, *, checksum: bool = True) -> bytes:
        """Without the checksum, it is for a place that has its own, as a store does."""
        plain = {
            name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)  # none may share memory
            for name, tensor in self.tensors.items()
        }
        seal = {_SEAL: to_json({"note": self.note, "checksum": digest(plain, self.note)}).decode()} if checksum else {}
        return safetensors.torch.save(plain, {**self.metadata, **seal})

    @classmethod
    def from_bytes(cls, data: bytes, origin: object) -> "WeightFile":
        """Checked, if it has a checksum. `origin` names it in errors."""
        try:
            tensors = safetensors.torch.load(data)
        except safetensors.SafetensorError as error:
            raise DamagedError(f"{origin} is not a whole safetensors file ({error}).") from error
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
        if _SEAL not in metadata:
            return cls(tensors, None, metadata)
        try:
            seal = json.loads(metadata[_SEAL])
            if seal["checksum"] == digest(tensors, seal["note"]):
                return cls(tensors, seal["note"], metadata)
        except (KeyError, TypeError, ValueError):
            pass
        raise DamagedError(f"{origin} fails the checksum in its metadata key {_SEAL!r}.")

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_bytes(self.to_bytes())

    @classmethod
    def read(cls, path: Path, *, needs_checksum: bool = True) -> "WeightFile | None":
        """None if there is no such file. Released heads and baselines have no checksum."""
        if not path.exists():
            return None
        with explained("read", path):
            data = path.read_bytes()
        try:
            found = cls.from_bytes(data, path)
            if needs_checksum and _SEAL not in found.metadata:
                raise DamagedError(f"{path} has lost its checksum.")
        except DamagedError as error:
            raise DamagedError(f"{error} Restore it from a backup, or delete it and train again.") from error
        return found


def digest(tensors: Mapping[str, Tensor], note: object = None) -> str:
    hashed = hashlib.sha256(to_json(note))
    for name, tensor in sorted(tensors.items()):
        hashed.update(name.encode())
        hashed.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def safetensors_path(out: PathLike) -> Path:
    path = local_path(out)
    if path.suffix != ".safetensors":
        raise F2FError(f"Weights are written as safetensors. Pass {path.with_suffix('.safetensors')} as --out.")
    return path
