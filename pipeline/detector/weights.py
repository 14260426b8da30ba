"""Detectors as files: finding, reading, checking, hashing and writing them. No file is allowed to run code."""

from __future__ import annotations

import hashlib
import json
import socket
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError
from torchvision.models.detection import MaskRCNN, MaskRCNN_ResNet50_FPN_V2_Weights, MaskRCNN_ResNet50_FPN_Weights

from f2f.pipeline.detector import detectron
from f2f.pipeline.detector.network import Architecture, build
from f2f.storage.errors import F2FError
from f2f.storage.header import Header

COCO = "coco"
_COCO_WEIGHTS = MaskRCNN_ResNet50_FPN_Weights.COCO_V1
_DOWNLOADS = {COCO: _COCO_WEIGHTS.url, "coco-v2": MaskRCNN_ResNet50_FPN_V2_Weights.COCO_V1.url}
_METADATA_KEY = "f2f.architecture"
_REMEDY = "Pass the weights of torchvision's or detectron2's Mask R-CNN R50-FPN, or a file from `f2f finetune`."
_DOWNLOAD_PATIENCE_SECONDS = 20


@dataclass(frozen=True, eq=False)
class Weights:
    """A detector: its architecture and its state dict."""

    architecture: Architecture
    tensors: dict[str, torch.Tensor]

    @cached_property
    def digest(self) -> str:
        """A hash of the values and the preprocessing, whatever the file's name, format or float type."""
        digest = hashlib.sha256(self.architecture.model_dump_json(exclude_defaults=True).encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(name.encode())
            digest.update(tensor.float().contiguous().numpy().data)
        return digest.hexdigest()

    @classmethod
    def of_store(cls, header: Header) -> Weights:
        return cls.from_bytes(header.detector(), header.files.location)

    def model(self, *, frozen_norm: bool = True, **options: object) -> MaskRCNN:
        """A float32 torchvision model with its own copy of the weights, in evaluation mode."""
        with torch.device("meta"):
            model = build(self.architecture, frozen_norm=frozen_norm, **options)
        anchors = model.rpn.anchor_generator
        anchors.cell_anchors = [anchors.generate_anchors(*pair) for pair in zip(anchors.sizes, anchors.aspect_ratios)]
        model.to_empty(device="cpu").load_state_dict(self.tensors)
        return model.eval()

    def to_bytes(self, **notes: str) -> bytes:
        return safetensors.torch.save(self.tensors, {_METADATA_KEY: self.architecture.described(), **notes})

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Weights:
        """Read a safetensors file's content. `origin` names it in errors."""
        try:
            tensors = safetensors.torch.load(data)
        except safetensors.SafetensorError as error:
            raise F2FError(f"{origin} is not a whole safetensors file ({error}). {_REMEDY}") from error
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        described = (header.get("__metadata__") or {}).get(_METADATA_KEY)
        try:
            architecture = Architecture.model_validate_json(described) if described else None
        except ValidationError as error:
            raise F2FError(f"{origin} describes an architecture that this f2f lacks. Upgrade f2f.\n{error}") from error
        return cls.checked(tensors, origin, architecture)

    @classmethod
    def checked(cls, state: object, origin: str, architecture: Architecture | None = None) -> Weights:
        """Take a state dict, as `torch.save` or a training script left it, if it fits the architecture."""
        if isinstance(state, dict):
            state = state.get("model", state.get("state_dict", state))
        if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
            raise F2FError(f"{origin} does not hold a state dict. {_REMEDY}")
        tensors = {str(name).removeprefix("module."): value for name, value in state.items()}
        foreign = detectron.is_detectron(tensors)
        tensors = detectron.converted(tensors) if foreign else tensors
        architecture = architecture or _resnet50(tensors, origin, foreign)
        with torch.device("meta"):
            model = build(architecture)
        try:
            # Loading through the model lets torchvision rename the keys of its older checkpoints.
            model.load_state_dict(tensors, assign=True)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise F2FError(f"{origin} does not fit the detector ({cause} ...). {_REMEDY}") from error
        tensors = {name: value.contiguous().clone() for name, value in model.state_dict().items()}
        for name, value in tensors.items():
            if not value.isfinite().all():
                raise F2FError(f"{origin} has values that are not finite in {name}. Use an earlier checkpoint.")
        return cls(architecture, tensors)


def load_weights(detector: str | Path, frames: int = 1) -> Weights:
    """Load one of torchvision's checkpoints by name, or a `.safetensors`, `torch.save` or detectron2 `.pkl` file."""
    path = _download(_DOWNLOADS[str(detector)]) if detector in _DOWNLOADS else Path(detector).expanduser()
    if not path.is_file():
        raise F2FError(f"The weights file {path} does not exist. Pass `--detector FILE` or `--detector {COCO}`.")
    if path.suffix.lower() == ".safetensors":
        weights = Weights.from_bytes(path.read_bytes(), str(path))
        if weights.architecture.frames != frames:
            raise F2FError(f"{path} reads {weights.architecture.frames} frames at once, not {frames}. {_REMEDY}")
        return weights
    try:
        with path.open("rb") as file:
            zoo = path.suffix.lower() == ".pkl"
            state = detectron.read_pickle(file) if zoo else torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler fails in many types on a file that is not its own
        raise F2FError(f"{path} is damaged, or holds more than tensors and could run code. {_REMEDY}") from error
    weights = Weights.checked(state, str(path))
    with path.open("rb") as file:
        is_coco = hashlib.file_digest(file, "sha256").hexdigest().startswith(_hash_prefix(_COCO_WEIGHTS.url))
    if is_coco:  # torchvision runs this one checkpoint without BatchNorm's epsilon
        return Weights(weights.architecture.model_copy(update={"norm_eps": 0.0}), weights.tensors)
    return weights


def _resnet50(tensors: dict[str, torch.Tensor], origin: str, foreign: bool) -> Architecture:
    scores = tensors.get("roi_heads.box_predictor.cls_score.bias")
    if scores is None or scores.numel() < 2:
        raise F2FError(f"{origin} is not a torchvision Mask R-CNN: it has no class scores. {_REMEDY}")
    coco = tuple(_COCO_WEIGHTS.meta["categories"])
    known = [(coco[0], *detectron.CITYSCAPES), tuple(name for name in coco if name != "N/A")] if foreign else [coco]
    numbered = (coco[0], *(f"class {label}" for label in range(1, scores.numel())))
    classes = next((names for names in known if len(names) == len(numbered)), numbered)
    if foreign:
        mean, std = detectron.PIXEL_MEAN, detectron.PIXEL_STD
        return Architecture(classes=classes, family="detectron2", pixel_mean=mean, pixel_std=std)
    return Architecture(classes=classes, family="v2" if "rpn.head.conv.1.0.weight" in tensors else "v1")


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
