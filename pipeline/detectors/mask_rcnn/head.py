"""The feature pyramid, or its codes, to instances."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops.poolers import LevelMapper

from f2f.core import hardware
from f2f.core.instances import Instance, Instances, Mask, Size
from f2f.pipeline.detectors.base import Head, Limits, Probe, Pyramid
from f2f.pipeline.detectors.boxes import Boxes
from f2f.pipeline.detectors.mask_rcnn.backbone import fold_norms
from f2f.pipeline.detectors.mask_rcnn.detectron import LEVELS
from f2f.pipeline.detectors.mask_rcnn.proposals import InStrips, propose
from f2f.pipeline.detectors.mask_rcnn.weights import Weights
from f2f.storage.basis import Basis
from f2f.storage.pyramid import PyramidShape

_MASKS_AT_ONCE = {"cpu": 8, "cuda": 128}
"""A processor's share stays in its caches; a GPU takes a whole frame's."""
_PIXELS_PER_PROPOSAL, _FEWEST_PROPOSALS = 2000, 100
"""For a quick guess at the boxes."""
_LARGEST_SIDE = {2: 150}
"""torchvision pools boxes of 112 pixels and more from coarser levels than P2. This leaves room for a wrong guess."""
_PROBED_PROPOSALS, _PROBED_MASKS = 48, 6
_RPN_SHARE = 0.25
"""Of the sensitivity, against 1 each for the box head and the mask head."""
_LEAST_PROBABILITY = 1e-6


class MaskRCNNHead(Head):
    """torchvision's proposal network and box and mask heads, with the checkpoint's own limits unless overridden.

    With a `basis` it takes the first `codes` codes. The inverse projection is then folded into the three layers
    that read the pyramid, which gives the result of decoding first for a fraction of the work.
    """

    def __init__(
        self,
        weights: Weights,
        dtype: torch.dtype = torch.float32,
        basis: Basis | None = None,
        codes: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        super().__init__(PyramidShape.fpn(weights.architecture.channels), basis, codes)
        changed = dict(zip(("proposals", "min_score", "detections"), limits or ()))
        shape = weights.architecture.model_copy(update=changed)
        model = Weights(shape, weights.tensors).model().requires_grad_(False)
        self.classes, self.device = shape.classes, hardware.device()
        self.rpn, self.roi = model.rpn, model.roi_heads
        fold_norms(self.roi)
        for pooler in (self.roi.box_roi_pool, self.roi.mask_roi_pool):
            # torchvision guesses the strides from its first frame and keeps them, and a tiny frame misleads it.
            pooler.scales, pooler.map_levels = [2.0**-level for level in LEVELS], LevelMapper(LEVELS[0], LEVELS[-1])
        self._paste = _paste_exactly if shape.family == "detectron2" else _paste
        if basis is not None:
            # Each level's mean rides on a constant channel of its own, so that zero padding stays exact.
            decode = torch.cat([basis.synthesis[:, :codes], basis.mean.T], dim=1)
            for part in (self.rpn.head.conv, self.roi.box_head, self.roi.mask_head):
                layer = next(layer for layer in part.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
                folded = decode.T @ layer.weight.view(len(layer.weight), shape.channels, -1)
                shaped = folded.reshape(len(folded), -1, *layer.weight.shape[2:])
                layer.weight = nn.Parameter(shaped, requires_grad=False)
        # The wide layers run in `dtype`. Pooling, box offsets and scores need float32's precision.
        self.rpn.head.conv = _Cast(self.rpn.head.conv, dtype)
        self.roi.box_head = _Cast(self.roi.box_head, dtype)
        self.roi.mask_head = _Cast(self.roi.mask_head, dtype)
        self.rpn.head = InStrips(self.rpn.head, overlap=len(self.rpn.head.conv.inner))
        for part in (self.rpn, self.roi):
            part.to(self.device, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, pyramid: Pyramid, size: Size, out_size: Size | None = None) -> Instances:
        maps = self.maps(pyramid)
        boxes, scores, labels = self.refine(maps, self.propose(maps, size), size)
        masks = self.mask_logits(maps, boxes, labels, size).sigmoid().cpu()
        out_size = out_size or size
        boxes = boxes.cpu() * torch.tensor([out_size[1] / size[1], out_size[0] / size[0]] * 2)
        objects = (
            Instance(label, self.classes[label], score, tuple(box.tolist()), self._paste(mask, box, out_size))
            for box, score, label, mask in zip(boxes, scores.tolist(), labels.tolist(), masks)
        )
        return Instances.of(out_size, objects)

    def boxes(self, pyramid: Pyramid, size: Size) -> Boxes:
        maps, count = self.maps(pyramid), max(math.prod(size) // _PIXELS_PER_PROPOSAL, _FEWEST_PROPOSALS)
        corners, scores, _ = self.refine(maps, self.propose(maps, size, count), size)
        return Boxes(corners.cpu().numpy(), scores.cpu().numpy(), size, self.shape, _LARGEST_SIDE)

    def probes(self, pyramid: Pyramid, size: Size) -> tuple[Boxes, list[Probe]]:
        maps = self.maps(pyramid)
        with torch.no_grad():
            proposals = self.propose(maps, size)[:_PROBED_PROPOSALS]
            corners, scores, labels = self.refine(maps, proposals, size)
        logits, offsets = self.box_logits(maps, proposals, size)
        masks = self.mask_logits(maps, corners[:_PROBED_MASKS], labels[:_PROBED_MASKS], size)
        # The proposal network has the same weights on every level, so P2, which is most of its cost, is left out.
        rpn_outputs = self.rpn.head(list(maps.values())[1:])
        anchors, deltas = (torch.cat([planes.flatten(2) for planes in own], 2)[0] for own in rpn_outputs)
        objectness, classes = anchors.sigmoid(), logits.softmax(1)
        foreground = classes * (torch.arange(classes.shape[1], device=classes.device) > 0)
        return Boxes(corners.cpu().numpy(), scores.cpu().numpy(), size, self.shape, _LARGEST_SIDE), [
            Probe(_RPN_SHARE, [(anchors, _sigma(objectness)), (deltas, objectness.repeat_interleave(4, 0))]),
            Probe(1.0, [(logits, _sigma(classes)), (offsets, foreground.repeat_interleave(4, 1))]),
            Probe(1.0, [(masks, _sigma(masks.sigmoid()))]),
        ]

    @torch.no_grad()
    def untrained_labels(self, pyramid: Pyramid, size: Size) -> set[int]:
        maps = self.maps(pyramid)
        probabilities = self.box_logits(maps, self.propose(maps, size), size)[0].softmax(1)
        return set((probabilities <= _LEAST_PROBABILITY).all(0).nonzero()[:, 0].tolist())

    def maps(self, pyramid: Pyramid) -> dict[str, Tensor]:
        """The pyramid under torchvision's names, with P6, which is every second cell of P5."""
        maps = {}
        for index, level in enumerate(LEVELS):
            planes = pyramid[level].to(self.device)
            if self.basis:
                codes, planes = planes, planes.new_zeros(1, planes.shape[1] + len(LEVELS), *planes.shape[2:])
                planes[:, : -len(LEVELS)], planes[:, index - len(LEVELS)] = codes, 1
            maps[str(index)] = planes.contiguous()  # roi_align would otherwise reorder it on every call
        return maps | {"pool": planes[..., ::2, ::2]}

    def propose(self, maps: dict[str, Tensor], size: Size, most: int | None = None) -> Tensor:
        rpn = self.rpn
        if most and most < rpn.post_nms_top_n():
            rpn = copy.copy(rpn)  # other threads use this one
            rpn._pre_nms_top_n = rpn._post_nms_top_n = {"testing": most}
        return propose(rpn, list(maps.values()), size)

    def box_logits(self, maps: dict[str, Tensor], proposals: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        """Class logits (proposals, classes) and box offsets (proposals, 4 * classes)."""
        return self.roi.box_predictor(self.roi.box_head(self.roi.box_roi_pool(maps, [proposals], [size])))

    def refine(self, maps: dict[str, Tensor], proposals: Tensor, size: Size) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes, scores and labels, highest score first."""
        logits, offsets = self.box_logits(maps, proposals, size)
        (boxes,), (scores,), (labels,) = self.roi.postprocess_detections(logits, offsets, [proposals], [size])
        return boxes, scores, labels

    def mask_logits(self, maps: dict[str, Tensor], boxes: Tensor, labels: Tensor, size: Size) -> Tensor:
        """Each box's mask for its own class: (boxes, 28, 28)."""
        (enlarge, relu, last), batch = self.roi.mask_predictor, _MASKS_AT_ONCE[self.device.type]
        logits = [
            torch.einsum("nchw,nc->nhw", relu(enlarge(self.roi.mask_head(pooled))), last.weight.flatten(1)[own])
            for pooled, own in zip(self.roi.mask_roi_pool(maps, [boxes], [size]).split(batch), labels.split(batch))
        ]
        return torch.cat(logits) + last.bias[labels, None, None]


class _Cast(nn.Module):
    """Runs a module in another number type, behind a float32 interface."""

    def __init__(self, inner: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.inner, self.dtype = inner.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.to(self.dtype)).float()


def _sigma(probability: Tensor) -> Tensor:
    """The standard deviation of a yes or no: how undecided it is."""
    return (probability * (1 - probability)).sqrt()


def _paste(probabilities: Tensor, box: Tensor, size: Size) -> Mask:
    """Stretch a mask over its box with torchvision's rounding, without making a frame-sized array."""
    side = probabilities.shape[-1]
    centre, half = (box[2:] + box[:2]) * 0.5, (box[2:] - box[:2]) * 0.5 * ((side + 2) / side)
    left, top, right, bottom = torch.cat([centre - half, centre + half]).long().tolist()
    stretched = (max(bottom - top + 1, 1), max(right - left + 1, 1))
    patch = F.interpolate(F.pad(probabilities, (1, 1, 1, 1))[None, None], stretched, mode="bilinear")[0, 0]
    return Mask(top, left, (patch > 0.5).numpy()).within(size)


def _paste_exactly(probabilities: Tensor, box: Tensor, size: Size) -> Mask:
    """Sample a mask at the centres of the pixels in and around its box, as detectron2 does."""
    left, top, right, bottom = box.tolist()
    x, y = (torch.arange(math.floor(low) - 1, math.ceil(high) + 1) for low, high in ((left, right), (top, bottom)))
    across, down = (x + 0.5 - left) / (right - left) * 2 - 1, (y + 0.5 - top) / (bottom - top) * 2 - 1
    grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)
    patch = F.grid_sample(probabilities[None, None], grid[None], align_corners=False)[0, 0]
    return Mask(int(y[0]), int(x[0]), (patch >= 0.5).numpy()).within(size)
