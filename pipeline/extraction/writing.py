"""Handing the missing blocks to the workers, and recording each clip when it is whole."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich.filesize import decimal

from f2f.pipeline.extraction.plan import Task, segments
from f2f.pipeline.extraction.report import ExtractReport
from f2f.pipeline.extraction.worker import extract_segment, seconds_per_pixel
from f2f.pipeline.runtime.console import duration, progress, say
from f2f.pipeline.runtime.pool import Pool
from f2f.storage import layout, writer
from f2f.storage.errors import F2FError
from f2f.storage.header import Header
from f2f.storage.integrity import check_blocks
from f2f.storage.records import Clip

_ROOM_TO_SPARE = 1.25


def write_missing(header: Header, tasks: Sequence[Task], pool: Pool, report: ExtractReport) -> list[Clip]:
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
    timed = 0
    while not timed or timed != pool.workers:
        seconds, timed = pixels * _seconds_per_pixel(header, pool), pool.workers
        pool.expect(seconds)
    say(
        f"To extract: {frames} frames of {len(tasks)} clips, about {decimal(needed)} in {files} files, "
        f"in {duration(seconds)} or a little more."
    )


def _seconds_per_pixel(header: Header, pool: Pool) -> float:
    pool.start()
    for worker in range(pool.workers):
        pool.submit(worker, seconds_per_pixel, header.files.location, header.manifest)
    rates = [rate for _, rate in pool.results()]
    for rate in rates:
        if isinstance(rate, F2FError):
            raise F2FError(f"The detector cannot be run. {rate}")
    return min(rates) / len(rates)
