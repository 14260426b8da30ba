"""`extract`: from videos to a store, doing only what is missing."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from f2f.pipeline.detector.weights import COCO, Weights, load_weights
from f2f.pipeline.extraction.creation import create_store
from f2f.pipeline.extraction.plan import Task, segments, survey
from f2f.pipeline.extraction.report import ExtractReport
from f2f.pipeline.extraction.settings import Request
from f2f.pipeline.extraction.worker import extract_segment, seconds_per_pixel
from f2f.pipeline.runtime.console import duration, progress, say
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.runtime.visibility import require_paths, require_shared
from f2f.pipeline.sources.discovery import PathLike, Paths, SkippedError, describe, find_sources
from f2f.storage import layout, writer
from f2f.storage.catalog import Catalog
from f2f.storage.errors import F2FError
from f2f.storage.files import Files, holds_other_files, open_files
from f2f.storage.header import Header
from f2f.storage.integrity import check_blocks, repair_header
from f2f.storage.records import Clip, Codec, Quality

_ROOM_TO_SPARE = 1.25


def extract(
    videos: Paths,
    store: PathLike,
    *,
    detector: str | Path | None = None,
    codec: Codec | None = None,
    quality: Quality | None = None,
    split: str = "train",
    step_seconds: float | None = None,
    frame_step: int | None = None,
    max_size: int | None = None,
    like: PathLike | None = None,
    verify: bool = True,
    workers: int | None = None,
    ray_address: str | None = None,
) -> ExtractReport:
    """Run the detector's backbone over the videos and store P2 to P5. The options are those of `f2f extract`.

    Raises:
        SkippedError: after the good clips are stored, if any source could not be used.
    """
    started = time.perf_counter()
    request, files = Request(codec, quality, step_seconds, frame_step, max_size), open_files(store)
    template = Header.open(open_files(like)) if like else None
    model = _existing(files) or template
    sampling = request.sampling(model.manifest if model else None)
    sources, skipped = find_sources(videos, split, sampling)
    weights = load_weights(detector or COCO) if detector or not model else None
    if template and weights and weights.digest != template.manifest.detector:
        raise F2FError(f"{detector} is not the detector of {like}. Leave --detector out: --like brings its own.")

    report = ExtractReport(files.location, skipped=skipped)
    with files.lock(), Pool(workers, ray_address) as pool:
        header = _existing(files)
        if header:
            request.check(header.manifest, weights, files.location)
            if header.manifest.sampling != sampling:
                raise F2FError(f"Another process made {files.location} meanwhile. Run this again.")
            if template and template.manifest.basis != header.manifest.basis:
                raise F2FError(f"{files.location} exists, with another basis than {like}'s. Extract to a new store.")
            repair_header(header, weights.to_bytes if weights else None)
        require_shared(pool, files)
        require_paths(pool, [source.path for source in sources])
        tasks, whole = survey(sources, Catalog(header) if header else None, pool, report, verify=verify)
        if not tasks and not whole:
            raise F2FError(describe(report.skipped))
        if not header:
            calibrating = time.perf_counter()
            if not weights:
                assert template
                weights = Weights.of_store(template)
            header = create_store(files, weights, request, template, tasks, pool)
            report.calibration_seconds = time.perf_counter() - calibrating
        report.unchanged = [clip.name for clip in whole]
        writer.sweep(header, whole + _write(header, tasks, pool, report))
    report.extracted.sort()
    report.seconds = time.perf_counter() - started
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report


def _existing(files: Files) -> Header | None:
    if files.read(layout.ROOT) is not None or any(files.walk(layout.INDEX)):
        return Header.open(files)
    if holds_other_files(files, layout.BEFORE_ROOT):
        raise F2FError(f"{files.location} holds files but is not a feature store. Pass a new or an empty folder.")
    return None


def _write(header: Header, tasks: Sequence[Task], pool: Pool, report: ExtractReport) -> list[Clip]:
    """Write each task's missing blocks, and its record as soon as it has them all."""
    finished = []
    for task in tasks:
        task.blocks |= writer.begin_clip(header, task.clip)
        for damage in list(check_blocks(header, task.clip, task.blocks)):
            task.blocks.pop(damage.block or 0, None)
        if not task.missing:
            finished.append(writer.commit_clip(header, task.clip, task.blocks))
            report.unchanged.append(task.clip.name)
    tasks = [task for task in tasks if task.missing]
    if not tasks:
        return finished

    _announce(header, tasks, pool)
    for index, segment in segments(tasks, pool.workers):
        pool.submit((index, len(segment.picks)), extract_segment, header.files.location, header.manifest, segment)
    with progress("Extracting frames", sum(task.missing_frames for task in tasks)) as advance:
        for (index, frames), blocks in pool.results():
            task = tasks[index]
            advance(frames)
            if isinstance(blocks, F2FError):
                report.skipped.setdefault(str(task.source.path), str(blocks))
                continue
            report.frames += frames
            task.blocks |= blocks
            if len(task.blocks) < task.clip.block_count:
                writer.note_blocks(header, task.clip, blocks)
            else:
                finished.append(writer.commit_clip(header, task.clip, task.blocks))
                report.extracted.append(task.clip.name)
    return finished


def _announce(header: Header, tasks: Sequence[Task], pool: Pool) -> None:
    """Say what is to come, and stop if the disk cannot hold it."""
    frames = sum(task.missing_frames for task in tasks)
    pixels = sum(task.missing_frames * math.prod(task.clip.size) for task in tasks)
    files = sum(len(task.missing) for task in tasks) * len(layout.ARRAYS)
    needed, free = round(pixels * header.manifest.calibration.bytes_per_pixel), header.files.free_bytes()
    if free is not None and needed * _ROOM_TO_SPARE > free:
        raise F2FError(
            f"{frames} frames need about {decimal(needed)}, with some to spare, and the disk of "
            f"{header.files.location} has {decimal(free)} free. "
            "Make room, or use another disk, a larger step or a smaller --max-size."
        )
    for worker in range(pool.workers):
        pool.submit(worker, seconds_per_pixel, header.files.location, header.manifest)
    rates = [rate for _, rate in pool.results()]
    for rate in rates:
        if isinstance(rate, F2FError):
            raise F2FError(f"The detector cannot be run. {rate}")
    seconds = pixels * min(rates) / pool.workers
    say(
        f"To extract: {frames} frames of {len(tasks)} clips, about {decimal(needed)} in {files} files, "
        f"in {duration(seconds)} or a little more."
    )
