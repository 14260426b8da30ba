"""Working out a checkpoint's architecture: from its TOML file, then from what it holds, then by assumption."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

from f2f.core.errors import F2FError
from f2f.pipeline.detectors.mask_rcnn import detectron
from f2f.pipeline.detectors.mask_rcnn.network import Architecture
from f2f.pipeline.detectors.mask_rcnn.sidecar import Sidecar

REMEDY = "Pass the weights of torchvision's or detectron2's Mask R-CNN R50-FPN, or a file from `f2f finetune`."
_COCO_SIZE, _CITYSCAPES_SIZE = (800, 1333), (1024, 2048)
_COCO_CLASSES = tuple(MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:])
_BACKGROUND = "__background__"
_BACKGROUND_NAMES = ("background", "bg", "n/a", "none", "unlabeled", "unlabelled", "void")
_FIRST_LAYER = "backbone.body.conv1.weight"


def described(
    state: Mapping[str, Tensor], origin: str, own: Architecture | None, sidecar: Sidecar
) -> tuple[Architecture, dict[str, Tensor], dict[str, str]]:
    """The architecture, the tensors under torchvision's names and for RGB, and what was assumed, by TOML key.

    `own` is the architecture that the file describes itself, if it does.
    """
    given, foreign = sidecar.model_dump(exclude_none=True), detectron.is_detectron(state)
    tensors = detectron.converted(state) if foreign else dict(state)
    scores = tensors.get("roi_heads.box_predictor.cls_score.bias")
    if scores is None or scores.numel() < 2:
        raise F2FError(f"{origin} is not a torchvision Mask R-CNN: it has no class scores. {REMEDY}")
    count, assumed = scores.numel() - 1, dict[str, str]()
    if "classes" in given:
        given["classes"] = _with_background(given["classes"], count, origin)
    if own:
        fields = own.model_dump()
    else:
        given = (detectron.held_settings(state, origin) if foreign else {}) | given
        fields, assumed = _assumptions(tensors, count, foreign, given)
    fields |= given
    if fields.get("input_size") == "native":
        fields["input_size"] = None
    # detectron2 and mmdetection give the statistics of pixels from 0 to 255, and torchvision from 0 to 1.
    in_bytes = (foreign and not sidecar.pixel_mean) or max(*fields["pixel_mean"], *fields["pixel_std"]) > 1
    order = -1 if fields.pop("channel_order", "rgb") == "bgr" else 1
    for key in ("pixel_mean", "pixel_std"):
        scale = 255 if in_bytes and (key in given or (foreign and not own)) else 1
        fields[key] = tuple(value / scale for value in fields[key][::order])
    if order == -1 and _FIRST_LAYER in tensors:
        tensors[_FIRST_LAYER] = tensors[_FIRST_LAYER].flip(1)
    if fields.get("stride_in_1x1") == (fields["family"] == "detectron2"):  # so that equal detectors hash alike
        fields["stride_in_1x1"] = None
    return Architecture(**fields), tensors, assumed


def _assumptions(
    tensors: Mapping[str, Tensor], count: int, foreign: bool, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The defaults of the framework that the file is from, and a phrase for each one that is relied on."""
    maker = "detectron2" if foreign else "torchvision"
    known = {"COCO's": tuple(name for name in _COCO_CLASSES if not foreign or name != "N/A")}
    known |= {"Cityscapes'": detectron.CITYSCAPES} if foreign else {}
    numbered = tuple(f"class {label}" for label in range(1, count + 1))
    source, classes = next((pair for pair in known.items() if len(pair[1]) == count), ("numbers for", numbered))
    size = _CITYSCAPES_SIZE if given.get("classes", (None, *classes))[1:] == detectron.CITYSCAPES else _COCO_SIZE
    fields = Architecture(classes=(_BACKGROUND, *classes), input_size=size).model_dump()
    phrases = {
        "input_size": f"that it was trained at a shorter side of {size[0]} and a longer one of at most {size[1]}",
        "classes": f"{source} class names",
        "anchor_sizes": f"{maker}'s anchors",
        "pixel_mean": f"{maker}'s pixel statistics",
    }
    if foreign:
        # Only a backbone that came from torchvision reads RGB, and its statistics are then in that order.
        rgb = given.get("pixel_mean") == detectron.PIXEL_MEAN[::-1]
        fields |= {"family": "detectron2", "channel_order": "rgb" if rgb else "bgr", "stride_in_1x1": not rgb}
        fields |= {"pixel_mean": detectron.PIXEL_MEAN, "pixel_std": (1.0, 1.0, 1.0)}
        phrases["channel_order"] = f"{fields['channel_order'].upper()} input"
        phrases["stride_in_1x1"] = f"strides in the {'3x3' if rgb else '1x1'} convolutions"
    elif "rpn.head.conv.1.0.weight" in tensors:
        fields["family"] = "v2"
    return fields, {key: phrase for key, phrase in phrases.items() if key not in given}


def _with_background(names: tuple[str, ...], count: int, origin: str) -> tuple[str, ...]:
    listed = names[1:] if names[0].lower().strip("_") in _BACKGROUND_NAMES and len(names) > count else names
    if len(listed) != count:
        raise F2FError(
            f"{origin} has {count} classes beside the background, and its TOML file names {len(listed)}. "
            "List them all, in the order of their labels."
        )
    return (_BACKGROUND, *listed)
