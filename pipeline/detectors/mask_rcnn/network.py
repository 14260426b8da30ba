"""The shape of a Mask R-CNN, and the torchvision model that has it."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.ops import FrozenBatchNorm2d

from f2f.pipeline.detectors.mask_rcnn.detectron import AlignedPooler, ExactAnchors

Width = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]
Count = Annotated[int, Field(ge=1, le=10_000)]
Positive = Annotated[float, Field(gt=0, le=4096)]
Several = Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16)]
_ANCHOR_LEVELS = 5


def _by_level(values: Sequence[Any]) -> list[tuple[float, ...]]:
    return [value if isinstance(value, tuple) else (value,) for value in values]


def _plain_sizes(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """One whole size a level is written without brackets, so that equal detectors hash alike."""
    return tuple(int(own[0]) if len(own) == 1 and own[0] % 1 == 0 else own for own in _by_level(sizes))


AnchorSizes = Annotated[
    tuple[Width | Positive | Several, ...],
    Field(min_length=_ANCHOR_LEVELS, max_length=_ANCHOR_LEVELS),
    AfterValidator(_plain_sizes),
]
"""For P2 to P6, a side in pixels, or several."""
AspectRatios = Several | Annotated[tuple[Several, ...], Field(min_length=_ANCHOR_LEVELS, max_length=_ANCHOR_LEVELS)]
"""Heights over widths, for all levels or for each."""


class Architecture(BaseModel):
    """Everything about a detector but its weights. The defaults are torchvision's `maskrcnn_resnet50_fpn`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    classes: tuple[str, ...] = Field(min_length=2)
    """Names by label; the first is the background."""
    bottleneck: bool = True
    stem: Width = 64
    widths: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    depths: tuple[Depth, Depth, Depth, Depth] = (3, 4, 6, 3)
    channels: Width = 256
    """Of each pyramid level."""
    box_width: Width = 1024
    mask_widths: tuple[Width, ...] = Field(default=(256, 256, 256, 256), min_length=1, max_length=64)
    anchor_sizes: AnchorSizes = (32, 64, 128, 256, 512)
    norm_eps: float = 1e-5
    pixel_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    pixel_std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    proposals: Count = 1000
    min_score: float = 0.05
    detections: Count = 100
    family: Literal["v1", "v2", "detectron2"] = "v1"
    """torchvision's first or second Mask R-CNN, or detectron2's."""
    frames: Depth = 1
    """How many RGB frames are stacked at the input."""
    aspect_ratios: AspectRatios = (0.5, 1.0, 2.0)
    stride_in_1x1: bool | None = None
    """Whether a stage strides its first 1x1 convolution and not its 3x3. None is as the family does."""
    input_size: tuple[int, int] | None = None
    """The shorter side and the most for the longer one that it was trained at. None is a frame's own size."""

    def described(self) -> str:
        """As JSON. A store holds a hash of this, so the text for the fields' first defaults never changes."""
        later = {"family", "frames", "aspect_ratios", "stride_in_1x1", "input_size"}
        return self.model_dump_json(exclude=later - self.model_dump(exclude_defaults=True).keys())


def build(shape: Architecture, *, frozen_norm: bool = True, **options: object) -> MaskRCNN:
    """A randomly initialised Mask R-CNN with torchvision's parameter names. `options` go to its constructor."""
    norm = partial(FrozenBatchNorm2d if frozen_norm else nn.BatchNorm2d, eps=shape.norm_eps)
    expansion = Bottleneck.expansion if shape.bottleneck else 1
    ratios = (
        shape.aspect_ratios if isinstance(shape.aspect_ratios[0], tuple) else [shape.aspect_ratios] * _ANCHOR_LEVELS
    )
    generator = ExactAnchors if shape.family == "detectron2" else AnchorGenerator
    head_norm, anchors = None, generator(tuple(_by_level(shape.anchor_sizes)), tuple(ratios))
    if shape.family == "v2":
        head_norm, widths = norm, [shape.channels] * 4
        options["rpn_head"] = RPNHead(shape.channels, anchors.num_anchors_per_location()[0], conv_depth=2)
        box_head = FastRCNNConvFCHead((shape.channels, 7, 7), widths, [shape.box_width], norm_layer=norm)
    else:
        box_head = TwoMLPHead(shape.channels * 7 * 7, shape.box_width)
    if shape.family == "detectron2":
        options |= {"box_roi_pool": AlignedPooler(7), "mask_roi_pool": AlignedPooler(14)}
    backbone = BackboneWithFPN(
        _resnet(shape, norm),
        return_layers={f"layer{i + 1}": str(i) for i in range(4)},
        in_channels_list=[width * expansion for width in shape.widths],
        out_channels=shape.channels,
        norm_layer=head_norm,
    )
    return MaskRCNN(
        backbone,
        image_mean=shape.pixel_mean * shape.frames,
        image_std=shape.pixel_std * shape.frames,
        rpn_anchor_generator=anchors,
        rpn_pre_nms_top_n_test=shape.proposals,
        rpn_post_nms_top_n_test=shape.proposals,
        box_head=box_head,
        box_predictor=FastRCNNPredictor(shape.box_width, len(shape.classes)),
        box_score_thresh=shape.min_score,
        box_detections_per_img=shape.detections,
        mask_head=MaskRCNNHeads(shape.channels, shape.mask_widths, dilation=1, norm_layer=head_norm),
        mask_predictor=MaskRCNNPredictor(shape.mask_widths[-1], shape.mask_widths[-1], len(shape.classes)),
        **options,
    )


def _resnet(shape: Architecture, norm: Callable[[int], nn.Module]) -> nn.Module:
    """torchvision's ResNet class fixes the widths, so its blocks are assembled here."""
    block = Bottleneck if shape.bottleneck else BasicBlock
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3 * shape.frames, shape.stem, 7, stride=2, padding=3, bias=False),
        bn1=norm(shape.stem),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    inputs = shape.stem
    for stage, (width, depth) in enumerate(zip(shape.widths, shape.depths), start=1):
        stride, outputs = min(stage, 2), width * block.expansion
        shortcut = None
        if stride > 1 or inputs != outputs:
            shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), norm(outputs))
        rest = (block(outputs, width, norm_layer=norm) for _ in range(depth - 1))
        first = block(inputs, width, stride, shortcut, norm_layer=norm)
        if shape.family == "detectron2" if shape.stride_in_1x1 is None else shape.stride_in_1x1:
            first.conv1.stride, first.conv2.stride = first.conv2.stride, first.conv1.stride
        layers[f"layer{stage}"] = nn.Sequential(first, *rest)
        inputs = outputs
    return nn.Sequential(layers)
