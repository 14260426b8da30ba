"""S2S and X2X: one two-scale network that predicts the next label map, or the next RGB frame."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn

from f2f.core import hardware
from f2f.core.errors import DamagedError
from f2f.core.instances import Instance, Instances, drawn, regions
from f2f.core.weight_files import WeightFile
from f2f.core.windows import INPUT_FRAMES
from f2f.pipeline.sources.sizes import shrunk
from f2f.trainer.models.motion.ops import pooled

_WIDTHS = (128, 256, 128)
_MAP_SIDE = 256
_TEMPERATURE, _ENTROPY_WEIGHT = 0.1, 10


class NextFramePredictor(nn.Module):
    """It predicts what changes since the last frame, so it starts out as copying. On its own it is X2X."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.channels = channels
        self.coarse = _scale(INPUT_FRAMES * channels, channels, (3, 3, 3, 3))
        self.fine = _scale((INPUT_FRAMES + 1) * channels, channels, (5, 3, 3, 5))

    def loaded(self, path: Path) -> Self:
        file = WeightFile.read(path, needs_checksum=False)
        try:
            self.load_state_dict(file.tensors if file else {})
        except RuntimeError as error:
            raise DamagedError(f"{path} is damaged. Delete it, and run `f2f baseline train` again.") from error
        return self.eval().to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def rollout(self, past: list[Tensor], steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's output at the coarse and the fine scale."""
        for _ in range(steps):
            stacked, base = torch.cat(past, 1).contiguous(memory_format=torch.channels_last), self._base(past[-1])
            with hardware.autocast():
                rough = self.coarse(pooled(stacked, 2)).float()
                enlarged = F.interpolate(rough, stacked.shape[-2:], mode="bilinear")
                fine = base + enlarged + self.fine(torch.cat([stacked, enlarged], 1))
            yield pooled(base, 2) + rough, fine
            past = [*past[1:], self._fed_back(fine)]

    def loss(self, frames: Tensor) -> Tensor:
        """Over both scales and all the future frames of (time, batch, channels, height, width)."""
        future = frames[INPUT_FRAMES:]
        steps = zip(self.rollout(list(frames[:INPUT_FRAMES]), len(future)), future)
        return torch.stack(
            [self._error(rough, pooled(true, 2)) + self._error(fine, true) for (rough, fine), true in steps]
        ).mean()

    @torch.no_grad()
    def predict(self, past: Sequence[np.ndarray], steps: int) -> Tensor:
        *_, (_, last) = self.rollout([self.planes(frame)[None].to(hardware.device()) for frame in past], steps)
        return last[0].cpu()

    def picture(self, past: Sequence[np.ndarray], steps: int) -> np.ndarray:
        return (
            (127.5 * (self.predict(past, steps) + 1)).round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
        )

    def planes(self, frame: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(frame)).permute(2, 0, 1) / 127.5 - 1

    def _base(self, last: Tensor) -> Tensor:
        return last

    def _fed_back(self, output: Tensor) -> Tensor:
        return output.clamp(-1, 1)

    def _error(self, output: Tensor, true: Tensor) -> Tensor:
        """L1, and the difference between the two pictures' gradients."""
        edges = [(output.diff(dim=axis).abs() - true.diff(dim=axis).abs()).abs().sum() for axis in (2, 3)]
        return ((output - true).abs().sum() + edges[0] + edges[1]) / true[:, 0].numel()


class NextLabelPredictor(NextFramePredictor):
    """S2S. It reads one-hot label maps and gives logits."""

    def instances(self, past: Sequence[Instances], steps: int, classes: Sequence[str]) -> Instances:
        """Each connected region of a class is an instance, since S2S knows no others."""
        size, logits = past[-1].size, self.predict([label_map(found) for found in past], steps)
        seen = logits.argmax(0).unique()
        sure, choice = F.interpolate(logits[seen].softmax(0)[None], size, mode="bilinear")[0].max(0)
        return Instances.of(
            size,
            (
                Instance.around(label, classes[label], (1 + float(sure[mask.window][mask.patch].mean())) / 2, mask)
                for index, label in enumerate(seen.tolist())
                if label
                for mask in regions(ndimage.label(choice.numpy() == index)[0]).values()
            ),
        )

    def planes(self, frame: np.ndarray) -> Tensor:
        return F.one_hot(torch.tensor(np.ascontiguousarray(frame)).long(), self.channels).permute(2, 0, 1).float()

    def _base(self, last: Tensor) -> Tensor:
        return (1 + np.log(self.channels)) * last

    def _fed_back(self, output: Tensor) -> Tensor:
        if self.training:  # nearly one-hot, and still with a gradient
            return (output / _TEMPERATURE).softmax(1)
        return torch.zeros_like(output).scatter_(1, output.argmax(1, keepdim=True), 1)

    def _error(self, output: Tensor, true: Tensor) -> Tensor:
        """Cross-entropy is added, because L1 has almost no gradient where the softmax is sure and wrong."""
        return super()._error(output.softmax(1), true) + _ENTROPY_WEIGHT * F.cross_entropy(output, true)


def label_map(found: Instances) -> np.ndarray:
    """The paper's conversion, at S2S's resolution, in the detector's labels."""
    size = shrunk(found.size, _MAP_SIDE)
    return drawn(((item.label, item.mask) for item in reversed(found.scaled(size)) if item.present), size)


def _scale(inputs: int, outputs: int, kernels: Sequence[int]) -> nn.Sequential:
    widths = (inputs, *_WIDTHS, outputs)
    layers = [nn.Conv2d(a, b, kernel, padding=kernel // 2) for a, b, kernel in zip(widths, widths[1:], kernels)]
    for layer in layers[:-1]:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU(inplace=True))][:-1])
