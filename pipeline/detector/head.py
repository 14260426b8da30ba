"""The feature pyramid, or its codes, to instances."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList

from f2f.pipeline.detector.backbone import Pyramid
from f2f.pipeline.detector.instances import Instance, Instances, Mask
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime import hardware
from f2f.storage.basis import Basis
from f2f.storage.layout import LEVELS

Size = tuple[int, int]
"""(height, width) in pixels."""


class Head:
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
        limits: Mapping[str, float] | None = None,
    ) -> None:
        shape = weights.architecture.model_copy(update=limits)
        model = Weights(shape, weights.tensors).model().requires_grad_(False)
        self.classes, self.device = shape.classes, hardware.device()
        self.rpn, self.roi = model.rpn, model.roi_heads
        self._coded = basis is not None
        if basis is not None:
            # Each level's mean rides on a constant channel of its own, so that zero padding stays exact.
            decode = torch.cat([basis.synthesis[:, :codes], basis.mean.T], dim=1)
            for layer in (self.rpn.head.conv[0][0], self.roi.box_head.fc6, self.roi.mask_head[0][0]):
                folded = decode.T @ layer.weight.view(len(layer.weight), basis.channels, -1)
                shaped = folded.reshape(len(folded), -1, *layer.weight.shape[2:])
                layer.weight = nn.Parameter(shaped, requires_grad=False)
        # The wide layers run in `dtype`. Pooling, box offsets and scores need float32's precision.
        self.rpn.head.conv = _Cast(self.rpn.head.conv, dtype)
        self.roi.box_head = _Cast(self.roi.box_head, dtype)
        self.roi.mask_head = _Cast(self.roi.mask_head, dtype)
        for part in (self.rpn, self.roi):
            part.to(self.device, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, pyramid: Pyramid, size: Size, out_size: Size | None = None) -> Instances:
        """Instances of a frame that the backbone saw at `size`, drawn at `out_size` if that differs."""
        maps = self.maps(pyramid)
        boxes, scores, labels = self.refine(maps, self.propose(maps, size), size)
        masks = self.mask_logits(maps, boxes, labels, size).sigmoid().cpu()
        out_size = out_size or size
        boxes = boxes.cpu() * torch.tensor([out_size[1] / size[1], out_size[0] / size[0]] * 2)
        objects = (
            Instance(label, self.classes[label], score, tuple(box.tolist()), _paste(mask, box, out_size))
            for box, score, label, mask in zip(boxes, scores.tolist(), labels.tolist(), masks)
        )
        return Instances(out_size, tuple(item for item in objects if item.mask.area))

    def maps(self, pyramid: Pyramid) -> dict[str, Tensor]:
        """The pyramid under torchvision's names, with P6, which is every second cell of P5."""
        maps = {}
        for index, level in enumerate(LEVELS):
            planes = pyramid[level].to(self.device)
            if self._coded:
                planes = F.pad(planes, (0, 0, 0, 0, 0, len(LEVELS)))
                planes[:, index - len(LEVELS)] = 1
            maps[str(index)] = planes.contiguous()  # roi_align would otherwise reorder it on every call
        return maps | {"pool": planes[..., ::2, ::2]}

    def limit_proposals(self, count: int) -> None:
        self.rpn._pre_nms_top_n["testing"] = self.rpn._post_nms_top_n["testing"] = count

    def propose(self, maps: dict[str, Tensor], size: Size) -> Tensor:
        padded = [side * 2 ** LEVELS[0] for side in maps["0"].shape[-2:]]
        (proposals,), _ = self.rpn(ImageList(torch.empty(1, 0, *padded, device=self.device), [size]), maps)
        return proposals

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
        enlarge, relu, last = self.roi.mask_predictor
        hidden = relu(enlarge(self.roi.mask_head(self.roi.mask_roi_pool(maps, [boxes], [size]))))
        return torch.einsum("nchw,nc->nhw", hidden, last.weight.flatten(1)[labels]) + last.bias[labels, None, None]


class _Cast(nn.Module):
    """Runs a module in another number type, behind a float32 interface."""

    def __init__(self, inner: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.inner, self.dtype = inner.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.to(self.dtype)).float()


def _paste(probabilities: Tensor, box: Tensor, size: Size) -> Mask:
    """Stretch a mask over its box with torchvision's rounding, without making a frame-sized array."""
    side = probabilities.shape[-1]
    centre, half = (box[2:] + box[:2]) * 0.5, (box[2:] - box[:2]) * 0.5 * ((side + 2) / side)
    left, top, right, bottom = torch.cat([centre - half, centre + half]).long().tolist()
    stretched = (max(bottom - top + 1, 1), max(right - left + 1, 1))
    patch = F.interpolate(F.pad(probabilities, (1, 1, 1, 1))[None, None], stretched, mode="bilinear")[0, 0]
    inside = patch[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    return Mask(max(top, 0), max(left, 0), (inside > 0.5).numpy())
