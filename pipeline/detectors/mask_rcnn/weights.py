"""Mask R-CNN's weights as files: finding, reading, checking and hashing them. No file is allowed to run code."""

from __future__ import annotations

import hashlib
import socket
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from pydantic import ValidationError
from torchvision.models.detection import MaskRCNN, MaskRCNN_ResNet50_FPN_V2_Weights, MaskRCNN_ResNet50_FPN_Weights

from f2f.core.errors import DamagedError, F2FError
from f2f.core.files import explained, file_sha256, local_path
from f2f.core.weight_files import WeightFile
from f2f.pipeline.detectors.mask_rcnn.checkpoints import read_checkpoint, state_dict
from f2f.pipeline.detectors.mask_rcnn.description import REMEDY, described
from f2f.pipeline.detectors.mask_rcnn.network import Architecture, build
from f2f.pipeline.detectors.mask_rcnn.sidecar import Sidecar

COCO = "coco"
_COCO_WEIGHTS = MaskRCNN_ResNet50_FPN_Weights.COCO_V1
_DOWNLOADS = {COCO: _COCO_WEIGHTS.url, "coco-v2": MaskRCNN_ResNet50_FPN_V2_Weights.COCO_V1.url}
_METADATA_KEY = "f2f.architecture"
_NO_SIDECAR = Sidecar()
_DOWNLOAD_PATIENCE_SECONDS = 20


@dataclass(frozen=True, eq=False)
class Weights:
    """A detector: its architecture and its state dict."""

    architecture: Architecture
    tensors: dict[str, torch.Tensor]
    assumed: dict[str, str] = field(default_factory=dict)
    """What neither the file nor its TOML file says, as a phrase for each key that could."""

    @cached_property
    def digest(self) -> str:
        """A hash of the values and the preprocessing, whatever the file's name, format or float type, or input size."""
        shape = self.architecture.model_dump_json(exclude_defaults=True, exclude={"input_size"})
        digest = hashlib.sha256(shape.encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(name.encode())
            digest.update(tensor.float().contiguous().numpy().data)
        return digest.hexdigest()

    def at_size(self, input_size: tuple[int, int] | None) -> Weights:
        assumed = {key: phrase for key, phrase in self.assumed.items() if key != "input_size"}
        return Weights(self.architecture.model_copy(update={"input_size": input_size}), self.tensors, assumed)

    def model(self, *, frozen_norm: bool = True, **options: object) -> MaskRCNN:
        """A float32 torchvision model with its own copy of the weights, in evaluation mode."""
        with torch.device("meta"):
            model = build(self.architecture, frozen_norm=frozen_norm, **options)
        anchors = model.rpn.anchor_generator
        anchors.cell_anchors = [anchors.generate_anchors(*pair) for pair in zip(anchors.sizes, anchors.aspect_ratios)]
        model.to_empty(device="cpu").load_state_dict(self.tensors)
        return model.eval()

    def to_file(self) -> WeightFile:
        return WeightFile(self.tensors, metadata={_METADATA_KEY: self.architecture.described()})

    @classmethod
    def from_file(cls, file: WeightFile, origin: str, sidecar: Sidecar = _NO_SIDECAR) -> Weights:
        own = file.metadata.get(_METADATA_KEY)
        try:
            architecture = Architecture.model_validate_json(own) if own else None
        except ValidationError as error:
            raise F2FError(f"{origin} describes an architecture that this f2f lacks. Upgrade f2f.\n{error}") from error
        return cls.checked(file.tensors, origin, architecture, sidecar)

    @classmethod
    def checked(
        cls, state: object, origin: str, own: Architecture | None = None, sidecar: Sidecar = _NO_SIDECAR
    ) -> Weights:
        """Take a state dict, as `torch.save` or a training script left it, if it fits the architecture."""
        if (tensors := state_dict(state)) is None:
            raise F2FError(f"{origin} does not hold a state dict. {REMEDY}")
        try:
            architecture, tensors, assumed = described(tensors, origin, own, sidecar)
        except ValidationError as error:
            raise F2FError(f"{origin} holds anchors or pixel statistics that f2f cannot run. {REMEDY}") from error
        with torch.device("meta"):
            model = build(architecture)
        try:
            # Loading through the model lets torchvision rename the keys of its older checkpoints.
            model.load_state_dict(tensors, assign=True)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            remedy = "Give its anchors in a TOML file beside it." if "mismatch for rpn.head.cls" in cause else REMEDY
            raise F2FError(f"{origin} does not fit the detector ({cause} ...). {remedy}") from error
        tensors = {name: value.contiguous().clone() for name, value in model.state_dict().items()}
        for name, value in tensors.items():
            if not value.isfinite().all():
                raise F2FError(f"{origin} has values that are not finite in {name}. Use an earlier checkpoint.")
        return cls(architecture, tensors, assumed)


def load_weights(detector: str | Path, frames: int = 1) -> Weights:
    """Load one of torchvision's checkpoints by name, or a `.safetensors`, `torch.save` or detectron2 `.pkl` file."""
    path = _download(_DOWNLOADS[str(detector)]) if detector in _DOWNLOADS else local_path(detector)
    if not path.is_file():
        raise F2FError(f"The weights file {path} does not exist. Pass `--detector FILE` or `--detector {COCO}`.")
    sidecar = Sidecar.beside(path)
    if path.suffix.lower() == ".safetensors":
        with explained("read", path):
            data = path.read_bytes()
        try:
            weights = Weights.from_file(WeightFile.from_bytes(data, path), str(path), sidecar)
        except DamagedError as error:
            raise DamagedError(f"{error} {REMEDY}") from error
        if weights.architecture.frames != frames:
            raise F2FError(f"{path} reads {weights.architecture.frames} frames at once, not {frames}. {REMEDY}")
        return weights
    try:
        with path.open("rb") as file:
            state = read_checkpoint(file, zoo=path.suffix.lower() == ".pkl")
    except Exception as error:  # the unpickler fails in many types on a file that is not its own
        raise F2FError(f"{path} is damaged, or can be read only in a way that could run code. {REMEDY}") from error
    weights = Weights.checked(state, str(path), sidecar=sidecar)
    is_coco = file_sha256(path).hex().startswith(_hash_prefix(_COCO_WEIGHTS.url))
    if is_coco:  # torchvision runs this one checkpoint without BatchNorm's epsilon
        weights = replace(weights, architecture=weights.architecture.model_copy(update={"norm_eps": 0.0}))
    return replace(weights, assumed={}) if is_coco or detector in _DOWNLOADS else weights


def _hash_prefix(url: str) -> str:
    return Path(url).stem.rpartition("-")[2]


def _download(url: str) -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
    if path.exists():
        return path
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_PATIENCE_SECONDS)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), _hash_prefix(url))
    except (OSError, RuntimeError) as error:
        raise F2FError(
            f"Could not fetch the detector ({error}). Download {url} elsewhere "
            "and pass it with `--detector FILE` (with make, DETECTOR=FILE)."
        ) from error
    finally:
        socket.setdefaulttimeout(patience)
    return path
