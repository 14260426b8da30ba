"""Heads as safetensors files."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
from pydantic import Field, ValidationError

from f2f.heads.base import BoxlessHead
from f2f.heads.dense_mrf.head import DenseMrf
from f2f.heads.tree_cut.head import TreeCut
from f2f.pipeline.runtime import hardware
from f2f.storage.errors import F2FError
from f2f.storage.records import Manifest, Record

KINDS: dict[str, type[BoxlessHead]] = {head.kind: head for head in (TreeCut, DenseMrf)}
_KEY = "f2f.head"


class _Description(Record):
    version: int = 1
    kind: str
    basis: str
    codes: int
    classes: tuple[str, ...] = Field(min_length=2)


def to_bytes(head: BoxlessHead, manifest: Manifest, notes: dict[str, str]) -> bytes:
    described = _Description(kind=head.kind, basis=manifest.basis, codes=head.codes, classes=head.classes)
    tensors = {name: value.cpu().contiguous() for name, value in head.state_dict().items()}
    return safetensors.torch.save(tensors, notes | {_KEY: json.dumps(described.sealed())})


def load_head(path: Path, manifest: Manifest) -> BoxlessHead:
    """A head reads codes, so it fits only stores and runs with the basis that it was trained on."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            described = _Description.unsealed(json.loads((file.metadata() or {})[_KEY]), str(path))
        if (described.basis, described.codes) != (manifest.basis, manifest.calibration.model_codes):
            raise F2FError(f"{path} was trained on a store with another basis. Train a head on this run's store.")
        head = KINDS[described.kind](described.codes, described.classes)
        head.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, safetensors.SafetensorError, KeyError, ValueError, ValidationError, RuntimeError) as error:
        raise F2FError(f"{path} is missing, damaged or not a head. Pass a file from `f2f head train`.") from error
    return head.eval().to(hardware.device())
