"""torchvision's proposals, without its arrays that hold a box for every anchor."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.rpn import RegionProposalNetwork

from f2f.pipeline.detectors.mask_rcnn.detectron import LEVELS, ExactAnchors

_CELLS_AT_ONCE = {"cpu": 4096, "cuda": 2**20}
"""A processor's share stays in its caches; a GPU takes a whole frame's."""


def propose(rpn: RegionProposalNetwork, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Only the anchors that score best on their level are placed and decoded."""
    anchors, scores, offsets = [], [], []
    for index, (logits, deltas, shapes) in enumerate(zip(*rpn.head(maps), rpn.anchor_generator.cell_anchors)):
        best, places = logits[0].permute(1, 2, 0).flatten().topk(min(rpn.pre_nms_top_n(), logits.numel()))
        y, x, shape = (
            places // len(shapes) // logits.shape[3],
            places // len(shapes) % logits.shape[3],
            places % len(shapes),
        )
        down, across = (2 ** LEVELS[0] * finest // side for finest, side in zip(maps[0].shape[2:], logits.shape[2:]))
        if isinstance(rpn.anchor_generator, ExactAnchors):
            down = across = 2 ** (LEVELS[0] + index)
        anchors.append(shapes.to(best)[shape] + torch.stack([across * x, down * y] * 2, 1))
        offsets.append(deltas[0].unflatten(0, (-1, 4))[shape, :, y, x])
        scores.append(best)
    boxes = rpn.box_coder.decode_single(torch.cat(offsets), torch.cat(anchors))
    (proposals,), _ = rpn.filter_proposals(boxes[None], torch.cat(scores), [size], list(map(len, scores)))
    return proposals


class InStrips(nn.Module):
    """Runs the proposal network on strips of rows, since its hidden layer is many times the size of its input."""

    def __init__(self, inner: nn.Module, overlap: int) -> None:
        super().__init__()
        self.inner, self.overlap = inner, overlap

    def forward(self, maps: list[Tensor]) -> tuple[list[Tensor], ...]:
        return tuple(map(list, zip(*map(self._level, maps))))

    def _level(self, planes: Tensor) -> list[Tensor]:
        """Strips are copied out at once. Kept, each would pin a hidden layer's worth of freed heap."""
        rows, wholes = max(_CELLS_AT_ONCE[planes.device.type] // planes.shape[3], 8), list[Tensor]()
        for top in range(0, planes.shape[2], rows):
            above = min(top, self.overlap)
            strips = [strip for (strip,) in self.inner([planes[:, :, top - above : top + rows + self.overlap]])]
            wholes = wholes or [strip.new_empty(*strip.shape[:2], *planes.shape[2:]) for strip in strips]
            for whole in wholes:
                whole[:, :, top : top + rows] = strips.pop(0)[:, :, above : above + rows]
        return wholes
