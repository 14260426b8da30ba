"""The pieces of a live forecast at 1024x2048 and 360x640, each beside its plain alternative."""

import ctypes
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from common import FIXTURE_RUN, frames_of, report, stock_input
from PIL import Image
from torchvision.models.detection.image_list import ImageList

import f2f
from f2f.core import hardware
from f2f.core.allocator import keep_freed_memory
from f2f.synthetic.dataset import write_video
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street
from f2f.trainer.models.paper import PaperModel


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The fastest of a few calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def extra_megabytes(work: Callable[[], object]) -> float:
    """Of the process's peak memory. It must be measured before freed memory is kept."""

    def kilobytes(name: str) -> int:
        return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    work()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    work()
    return max(kilobytes("VmHWM") - before, 1) / 1000


class Scene:
    def __init__(self, forecaster: f2f.Forecaster, pictures: list[np.ndarray], size: tuple[int, int]) -> None:
        self.frames = [np.asarray(Image.fromarray(picture).resize(size[::-1])).copy() for picture in pictures]
        self.forecaster, self.stock = forecaster, forecaster.detector.weights.model().to(hardware.device())
        self.seen = [forecaster.observe(frame) for frame in self.frames[:4]]
        self.images, _ = self.stock.transform(stock_input(self.stock, self.frames[3]))
        self.features = self.stock.backbone(self.images.tensors)

    def our_head(self) -> f2f.Instances:
        return self.forecaster.detect(replace(self.seen[3], found=None))

    def stock_head(self) -> dict:
        images: ImageList = self.images
        proposals, _ = self.stock.rpn(images, self.features)
        found, _ = self.stock.roi_heads(self.features, proposals, images.image_sizes)
        return self.stock.transform.postprocess(found, images.image_sizes, images.image_sizes)[0]

    def timings(self) -> dict[str, float]:
        forecaster, seen, stock = self.forecaster, self.seen, self.stock_head()
        theirs = (stock["masks"][stock["scores"] > 0.7, 0] > 0.5).cpu().numpy()
        ours = [item.mask.full(theirs.shape[1:]) for item in self.our_head()]
        ious = [max(((a & b).sum() / (a | b).sum() for b in ours), default=0) for a in theirs]
        stream, clock = forecaster.stream(step_seconds=1), iter(range(len(self.frames)))

        def push() -> object:
            return stream.push(self.frames[at := next(clock)], at)

        for _ in range(3):
            push()
        motions = [forecaster.motion(seen[at + 1], seen[at]) for at in range(2)]

        def steps(count: int) -> object:
            return list(forecaster.rollout(seen, range(1, count + 1), [*motions, forecaster.motion(seen[3], seen[2])]))

        return {
            "head, torchvision's, s": seconds(self.stock_head, 1),
            "head, ours, s": seconds(self.our_head),
            f"mean IoU of its {len(ious)} sure masks with ours": float(np.mean(ious or [np.nan])),
            "whole frame, torchvision's, s": seconds(lambda: self.stock(stock_input(self.stock, self.frames[3])), 1),
            "streamed frame to three steps and masks, ms": 1000 * seconds(push),
            "one step of the paper's network, s": self.paper_step(),
            "one step, nothing measured yet, ms": 1000 * seconds(lambda: list(forecaster.rollout(seen, [1]))),
            "one step, in a stream, ms": 1000 * seconds(lambda: steps(1)),
            "each of three steps, in a stream, ms": 1000 * seconds(lambda: steps(3)) / 3,
        }

    def paper_step(self) -> float:
        inputs = {
            level: self.features[str(level - 2)].contiguous(memory_format=torch.channels_last) for level in range(2, 6)
        }
        models = {
            level: PaperModel(x.shape[1], level).to(x.device, memory_format=torch.channels_last)
            for level, x in inputs.items()
        }
        return seconds(lambda: [list(models[level].rollout([x] * 4, 1)) for level, x in inputs.items()], 1)


def main(run: Path = FIXTURE_RUN, detector: Path | None = None, video: Path | None = None) -> None:
    """With `detector`, a run is first made for it. `video` replaces the drawn street."""
    street = make_street(np.random.default_rng(5), 2)
    pictures = [render(street, 3 * step / 17, (512, 1024))[0] for step in range(7)]
    if video:
        pictures = [frame for _, frame in frames_of(video, 3)][:7]
    with tempfile.TemporaryDirectory() as folder:
        if detector:
            write_video(clip := Path(folder, "street.mp4"), (360, 640))
            f2f.extract(video or clip, f"{folder}/store", detector=detector, workers=1)
            f2f.train(f"{folder}/store", run := Path(folder, "run"), steps=1, workers=1)
        forecaster = f2f.Forecaster.load(run)
    with torch.no_grad():
        scenes = {size: Scene(forecaster, pictures, size) for size in ((1024, 2048), (360, 640))}
        large = scenes[1024, 2048]
        figures = {
            "head at 1024x2048, torchvision's, MB": extra_megabytes(large.stock_head),
            "head at 1024x2048, ours, MB": extra_megabytes(large.our_head),
        }
        keep_freed_memory()
        for (height, width), scene in scenes.items():
            figures |= {f"{height}x{width}: {name}": value for name, value in scene.timings().items()}
    report(**figures)


if __name__ == "__main__":
    typer.run(main)
