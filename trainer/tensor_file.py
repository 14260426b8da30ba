"""Tensors and a JSON note in one safetensors file, written atomically and checked when read."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from f2f.storage.errors import DamagedError
from f2f.storage.files import Folder
from f2f.storage.records import to_json


def digest(tensors: Mapping[str, Tensor], note: object = None) -> str:
    hashed = hashlib.sha256(to_json(note))
    for name, tensor in sorted(tensors.items()):
        hashed.update(name.encode())
        hashed.update(tensor.reshape(-1).numpy().data)
    return hashed.hexdigest()


def write(files: Folder, key: str, tensors: Mapping[str, Tensor], note: object = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    sealed = to_json({"note": note, "checksum": digest(plain, note)}).decode()
    files.write(key, safetensors.torch.save(plain, {"f2f": sealed}))


def read(files: Folder, key: str) -> tuple[dict[str, Tensor], Any] | None:
    """The tensors and the note, or None if there is no such file."""
    path = files.path / key
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - not a dict
            sealed = json.loads((file.metadata() or {})["f2f"])
        if sealed["checksum"] == digest(tensors, sealed["note"]):
            return tensors, sealed["note"]
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError):
        pass
    raise DamagedError(f"{path} is damaged. Restore it from a backup, or delete it and train again to replace it.")
