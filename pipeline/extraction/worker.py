"""What an extraction worker does. These are plain functions: Ray is not needed to call them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, islice

import numpy as np

from f2f.core.files import Files, open_files
from f2f.core.prefetch import prefetched
from f2f.pipeline.calibration import samples
from f2f.pipeline.calibration.span_check import SpanCoding
from f2f.pipeline.extraction.encoder import Encoder
from f2f.pipeline.extraction.plan import Segment
from f2f.pipeline.sources.sizes import network_input
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import FrameRef, Timeline
from f2f.storage import layout
from f2f.storage.header import Header
from f2f.storage.records import Block, Manifest
from f2f.storage.writer import write_block

_TIMED_SIZE = (384, 640)


def check_spans(
    location: str, manifest: Manifest, source: Source, timeline: Timeline, refs: Mapping[int, Sequence[FrameRef]]
) -> dict[int, SpanCoding]:
    """How to code each span, from the masks of the frames picked from it."""
    if not manifest.calibration.setting:
        return {}
    encoder, frames = (
        _encoder(location, manifest),
        prefetched(samples.frames(source, timeline, [*chain(*refs.values())])),
    )
    return {span: encoder.coding(islice(frames, len(own))) for span, own in refs.items()}


def extract_segment(
    files: Files, manifest: Manifest, segment: Segment, codings: Mapping[int, SpanCoding]
) -> dict[int, Block]:
    """Decode, compute and write a segment. Decoding runs ahead of the network, and compression behind it."""
    encoder, header, cuts = _encoder(files.location, manifest), Header(files, manifest), set[int]()

    def decoded() -> Iterator[np.ndarray]:
        refs = [*segment.before, *segment.refs]
        for ref, (frame, starts_shot) in zip(refs, segment.source.shots(refs, segment.timeline)):
            if starts_shot:
                cuts.add(ref.frame)
            if ref.frame >= segment.refs[0].frame:
                yield network_input(frame, manifest.sampling)

    frames, written = prefetched(decoded()), dict[int, Future[Block]]()
    with ThreadPoolExecutor(1) as writer:
        for index, number in enumerate(segment.blocks):
            refs = segment.refs[index * layout.BLOCK_FRAMES : (index + 1) * layout.BLOCK_FRAMES]
            coding = codings.get(number // layout.SPAN_BLOCKS)
            setting, arrays = encoder.block(islice(frames, len(refs)), len(refs), segment.timeline.size, coding)
            block = Block(
                setting=setting,
                cuts=tuple(ref.frame for ref in refs if ref.frame in cuts),
                agreement=coding.agreement if coding and number % layout.SPAN_BLOCKS == 0 else None,
            )
            if number - 1 in written:
                written[number - 1].result()  # at most two blocks are in memory
            written[number] = writer.submit(
                write_block, header, segment.folder, segment.timeline.size, number, block, arrays
            )
    return {number: block.result() for number, block in written.items()}


def find_cuts(source: Source, timeline: Timeline) -> set[int]:
    """For a clip that was stored in format 1, which did not record them."""
    return {ref.frame for ref, (_, cut) in zip(timeline.refs, source.shots(timeline.refs, timeline)) if cut}


def seconds_per_pixel(location: str, manifest: Manifest) -> float:
    """Load the detector, ready for the segments to come, and time it."""
    encoder, frames = _encoder(location, manifest), np.zeros((2, *_TIMED_SIZE, 3), np.uint8)
    setting, leading = manifest.calibration.setting, manifest.calibration.model_codes
    started = time.perf_counter()
    encoder.block(iter(frames), len(frames), _TIMED_SIZE, SpanCoding(setting, leading, None) if setting else None)
    return (time.perf_counter() - started) / frames[..., 0].size


@lru_cache(1)
def _encoder(location: str, manifest: Manifest) -> Encoder:
    return Encoder(Header(open_files(location), manifest))
