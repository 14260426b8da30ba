"""Heads as safetensors files."""

import json
from pathlib import Path

from pydantic import Field

from f2f.core import hardware
from f2f.core.errors import DamagedError, F2FError
from f2f.core.records import Record
from f2f.core.weight_files import WeightFile
from f2f.heads.base import BoxlessHead
from f2f.heads.dense_mrf.dense_mrf_head import DenseMrf
from f2f.heads.tree_cut.tree_cut_head import TreeCut
from f2f.storage.records import Manifest

KINDS: dict[str, type[BoxlessHead]] = {head.kind: head for head in (TreeCut, DenseMrf)}
_KEY = "f2f.head"


class _Description(Record):
    version: int = 1
    kind: str
    basis: str
    codes: int
    classes: tuple[str, ...] = Field(min_length=2)


def to_file(head: BoxlessHead, manifest: Manifest) -> WeightFile:
    described = _Description(kind=head.kind, basis=manifest.basis, codes=head.codes, classes=head.classes)
    return WeightFile(head.state_dict(), metadata={_KEY: json.dumps(described.sealed())})


def load_head(path: Path, manifest: Manifest) -> BoxlessHead:
    """A head reads codes, so it fits only stores and runs with the basis that it was trained on."""
    try:
        file = WeightFile.from_bytes(path.read_bytes(), path)
        described = _Description.unsealed(json.loads(file.metadata[_KEY]), str(path))
        if (described.basis, described.codes) != (manifest.basis, manifest.calibration.model_codes):
            raise F2FError(f"{path} was trained on a store with another basis. Train a head on this run's store.")
        head = KINDS[described.kind](manifest.pyramid, described.codes, described.classes)
        head.load_state_dict(file.tensors)
    except (OSError, DamagedError, KeyError, ValueError, RuntimeError) as error:
        raise F2FError(f"{path} is missing, damaged or not a head. Pass a file from `f2f head train`.") from error
    return head.eval().to(hardware.device())
