"""What an extraction worker does. These are plain functions: Ray is not needed to call them."""

from __future__ import annotations

import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice

import numpy as np
import torch

from f2f.pipeline.calibration.coding import quantised
from f2f.pipeline.calibration.spot_check import CHECKED_LEVEL, sufficient_setting
from f2f.pipeline.detector.backbone import Backbone
from f2f.pipeline.detector.scout import Scout
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.extraction.plan import Segment
from f2f.pipeline.runtime import hardware
from f2f.pipeline.runtime.prefetch import prefetched
from f2f.pipeline.sources.source import resized
from f2f.storage import layout
from f2f.storage.codec import to_float16
from f2f.storage.files import open_files
from f2f.storage.header import Header
from f2f.storage.records import Block, Manifest, Setting
from f2f.storage.writer import write_block

_TIMED_SIZE = (384, 640)


def extract_segment(location: str, manifest: Manifest, segment: Segment) -> dict[int, Block]:
    """Decode, compute and write a segment. Decoding runs ahead of the network, and compression behind it."""
    encoder = _encoder(location, manifest)
    decoded = segment.source.read(segment.picks, segment.source_size)
    frames = prefetched(resized(frame, segment.size) for frame in decoded)
    written: dict[int, Future[Block]] = {}
    with ThreadPoolExecutor(1) as writer:
        for number in range(segment.first, segment.first - (-len(segment.picks) // layout.BLOCK_FRAMES)):
            count = min(len(segment.picks) - (number - segment.first) * layout.BLOCK_FRAMES, layout.BLOCK_FRAMES)
            setting, arrays = encoder.block(islice(frames, count), count, segment.size)
            if number - 1 in written:
                written[number - 1].result()  # at most two blocks are in memory
            written[number] = writer.submit(
                write_block, encoder.header, segment.folder, segment.size, number, setting, arrays
            )
    return {number: block.result() for number, block in written.items()}


def seconds_per_pixel(location: str, manifest: Manifest) -> float:
    """Load the detector, ready for the segments to come, and time it."""
    encoder, frames = _encoder(location, manifest), np.zeros((2, *_TIMED_SIZE, 3), np.uint8)
    started = time.perf_counter()
    encoder.block(frames, len(frames), _TIMED_SIZE)
    return (time.perf_counter() - started) / frames[..., 0].size


class Encoder:
    """Frames to a block's arrays, for one store."""

    def __init__(self, header: Header) -> None:
        self.header, self.calibration = header, header.manifest.calibration
        weights = Weights.of_store(header)
        dtype = torch.float32 if self.calibration.needs_float32 else hardware.fast_dtype()
        self.backbone = Backbone(weights, dtype, header.basis if self.calibration.setting else None)
        self.scout = Scout(weights, dtype, header.basis, self.calibration.model_codes)

    def block(
        self, frames: Iterable[np.ndarray], count: int, size: tuple[int, int]
    ) -> tuple[Setting | None, dict[str, np.ndarray]]:
        """A spot check of the first frame, with all its codes, settles the block's setting."""
        setting: Setting | None = None
        arrays: dict[str, np.ndarray] = {}
        for position, frame in enumerate(frames):
            merged, codes = self.backbone.trunk(frame), self.calibration.model_codes
            if self.calibration.setting:
                leading = self.backbone.outputs(merged, codes)
                sightings = self.scout(leading, size)
                setting = setting or sufficient_setting(
                    self.backbone.outputs({CHECKED_LEVEL: merged[CHECKED_LEVEL]}), sightings, self.calibration
                )
                stored = quantised(leading, partial(self.backbone.outputs_in, merged), setting, sightings)
            else:
                pyramid, encode = self.backbone.outputs(merged), self.header.basis.encode
                sightings = self.scout({level: encode(x, level, codes) for level, x in pyramid.items()}, size)
                stored = {level: to_float16(planes[0]) for level, planes in pyramid.items()}
            values = {f"p{level}": planes.cpu().numpy() for level, planes in stored.items()}
            for name, value in (values | {layout.OBJECTNESS: sightings.objectness()}).items():
                if not position:
                    arrays[name] = np.empty((count, *value.shape), value.dtype)
                arrays[name][position] = value
        return setting, arrays


@lru_cache(1)
def _encoder(location: str, manifest: Manifest) -> Encoder:
    return Encoder(Header(open_files(location), manifest))
