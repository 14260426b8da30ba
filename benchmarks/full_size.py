"""The cost of each stage at Cityscapes' 1024x2048, on a video's frames enlarged to that size."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import typer
from common import frames_of, report
from PIL import Image

import f2f
from f2f.core import hardware
from f2f.core.allocator import keep_freed_memory
from f2f.core.files import Folder
from f2f.pipeline.calibration.span_check import SpanCoding
from f2f.pipeline.extraction.encoder import Encoder
from f2f.pipeline.sources.sizes import resized
from f2f.pipeline.sources.stills import read_image
from f2f.storage.records import Block
from f2f.storage.writer import write_block
from f2f.trainer.sampling import Sampler
from f2f.trainer.settings import resolve

SIZE, FRAMES = (1024, 2048), 7


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main(store: Path, video: Path) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    opened = f2f.FeatureStore.open(store)
    encoder, calibration = Encoder(opened.header), opened.manifest.calibration
    coding = SpanCoding(calibration.setting, calibration.model_codes, None)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.png") for number in range(FRAMES)]
        for path, (_, frame) in zip(paths, frames_of(video, 3)):
            Image.fromarray(resized(frame, SIZE)).save(path)
        frames, decoding = timed(lambda: list(map(read_image, paths)))
        encoder.block(iter(frames[:1]), 1, SIZE, coding)
        (setting, arrays), computing = timed(lambda: encoder.block(iter(frames), FRAMES, SIZE, coding))
        scratch = replace(opened.header, files=Folder(folder))
        _, compressing = timed(lambda: write_block(scratch, "clip", SIZE, 0, Block(setting=setting), arrays))
    own, codes = resolve(opened.manifest.pyramid)[0].level(2), opened.manifest.calibration.model_codes
    sampler = Sampler(opened, opened.shots(), 2, own, codes=codes, steps=own.unroll, device=hardware.device().type)
    _, loading = timed(lambda: list(map(sampler.batch, range(50))))
    report(
        decode_png_seconds_a_frame=decoding / FRAMES,
        network_and_rounding_seconds_a_frame=computing / FRAMES,
        compress_and_write_seconds_a_frame=compressing / FRAMES,
        p2_windows_of_7_loaded_a_second=50 * own.batch / loading,
    )


if __name__ == "__main__":
    typer.run(main)
