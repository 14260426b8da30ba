"""Handing the missing blocks to the workers, and recording each clip when it is whole."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from f2f.core.console import duration, progress, say
from f2f.core.errors import F2FError
from f2f.core.pool import Pool
from f2f.pipeline.calibration.agreement import TARGETS
from f2f.pipeline.calibration.span_check import checked_positions
from f2f.pipeline.extraction.plan import Segment, Task, segments
from f2f.pipeline.extraction.report import ExtractReport
from f2f.pipeline.extraction.worker import check_spans, extract_segment, find_cuts, seconds_per_pixel
from f2f.storage import layout, writer
from f2f.storage.arrays import clip_metadata
from f2f.storage.header import Header
from f2f.storage.integrity import check_blocks
from f2f.storage.records import Block, Clip

_ROOM_TO_SPARE = 1.5
_CHECK_COST = 4
"""Of checking a frame's masks, in stored frames. It counts only in short clips."""


def write_missing(header: Header, tasks: Sequence[Task], pool: Pool, report: ExtractReport) -> list[Clip]:
    """Write each task's missing blocks, and its record as soon as it has them all."""
    for task in tasks:
        task.blocks |= writer.begin_clip(header, task.clip)
        for damage in list(check_blocks(header, task.clip, task.blocks)):
            task.blocks.pop(damage.block or 0, None)
    tasks = _with_cuts(tasks, pool, report)
    finished = [_commit(header, task) for task in tasks if not task.missing]
    report.unchanged += [clip.name for clip in finished]
    tasks = [task for task in tasks if task.missing]
    if not tasks:
        return finished

    _announce(header, tasks, pool)
    with progress("Extracting frames", sum(task.missing_frames for task in tasks)) as advance:
        for task, frames, blocks in _extracted(header, tasks, pool):
            advance(frames)
            if isinstance(blocks, F2FError):
                report.skipped.setdefault(str(task.source.path), str(blocks))
                continue
            report.frames += frames
            task.blocks |= blocks
            if len(task.blocks) < task.clip.block_count:
                writer.note_blocks(header, task.clip, blocks)
            else:
                finished.append(_commit(header, task))
                report.extracted.append(task.clip.name)
    target = TARGETS[header.manifest.quality].ap
    if short := {clip.name: clip.agreement.ap for clip in finished if clip.agreement and clip.agreement.ap < target}:
        lowest = min(short, key=short.__getitem__)
        say(
            f"At no setting did {len(short)} clips reach AP {target:g}, so they have the best that was found. "
            f"The lowest is {lowest!r}, at {short[lowest]:.1f}. `--codec float16` stores features as they are."
        )
    return finished


def _commit(header: Header, task: Task) -> Clip:
    clip = writer.commit_clip(header, task.clip, task.blocks)
    if task.replaces:
        writer.delete_clip(header, task.replaces)
    return clip


def _extracted(
    header: Header, tasks: Sequence[Task], pool: Pool
) -> Iterator[tuple[Task, int, dict[int, Block] | F2FError]]:
    """Each segment's task, frames and blocks. A span's segments run right after its check, so a stop loses little."""
    waiting: dict[tuple[int, range], list[Segment]] = defaultdict(list)
    for index, segment in segments(tasks, pool.workers):
        waiting[index, segment.spans].append(segment)
    files, manifest, length = header.files, header.manifest, layout.SPAN_BLOCKS * layout.BLOCK_FRAMES
    for index, spans in waiting:
        source, timeline = tasks[index].source, tasks[index].timeline
        whole = {span: timeline.refs[span * length : (span + 1) * length] for span in spans}
        refs = {span: [own[at] for at in checked_positions(len(own))] for span, own in whole.items()}
        pool.submit((index, spans), check_spans, files.location, manifest, source, timeline.outline(), refs)
    for (index, job), result in pool.results():
        if isinstance(job, int):
            yield tasks[index], job, result
        elif isinstance(result, F2FError):
            yield tasks[index], sum(len(segment.refs) for segment in waiting[index, job]), result
        else:
            for segment in reversed(waiting[index, job]):
                pool.submit((index, len(segment.refs)), extract_segment, files, manifest, segment, result, first=True)


def _with_cuts(tasks: Sequence[Task], pool: Pool, report: ExtractReport) -> list[Task]:
    """Blocks of format 1 are given their scene cuts. Returns the tasks whose sources could be read for that."""
    old = [index for index, task in enumerate(tasks) if any(block.cuts is None for block in task.blocks.values())]
    for index in old:
        pool.submit(index, find_cuts, tasks[index].source, tasks[index].timeline)
    with progress("Looking for scene cuts", len(old)) as advance:
        for index, cuts in pool.results():
            task = tasks[index]
            if isinstance(cuts, F2FError):
                report.skipped[str(task.source.path)] = str(cuts)
            else:
                for number, block in task.blocks.items():
                    own = tuple(frame for frame in task.clip.block_frames(number) if frame in cuts)
                    task.blocks[number] = block.model_copy(update={"cuts": own})
            advance(1)
    return [task for task in tasks if str(task.source.path) not in report.skipped]


def _announce(header: Header, tasks: Sequence[Task], pool: Pool) -> None:
    """Say what is to come, and stop if the disk cannot hold it."""
    frames = sum(task.missing_frames for task in tasks)
    pixels = sum(task.missing_frames * math.prod(task.clip.size) for task in tasks)
    described = (len(clip_metadata(header.manifest, task.clip)) + 1 for task in tasks if not task.blocks)
    files = sum(len(task.missing) for task in tasks) * len(header.manifest.arrays) + sum(described)
    needed, free = round(pixels * header.manifest.calibration.bytes_per_pixel), header.files.free_bytes()
    if free is not None and needed * _ROOM_TO_SPARE > free:
        raise F2FError(
            f"{frames} frames need about {decimal(needed)}, with some to spare, and the disk of "
            f"{header.files.location} has {decimal(free)} free. "
            "Make room, or use another disk, a larger step or a smaller --max-size."
        )
    checked = (len(checked_positions(task.missing_frames)) * math.prod(task.clip.size) for task in tasks)
    pixels += _CHECK_COST * sum(checked) if header.manifest.calibration.setting else 0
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
