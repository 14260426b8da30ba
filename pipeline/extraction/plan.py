"""Working out what is missing from a store, and cutting it into segments."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from f2f.core.console import progress, say
from f2f.core.errors import F2FError
from f2f.core.pool import Pool
from f2f.core.windows import INPUT_FRAMES
from f2f.pipeline.extraction.naming import Names
from f2f.pipeline.extraction.report import ExtractReport
from f2f.pipeline.sources.cuts import LOOKBACK
from f2f.pipeline.sources.discovery import note
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.stills import Stills
from f2f.pipeline.sources.timeline import FrameRef, Timeline
from f2f.storage import layout, records
from f2f.storage.catalog import Catalog
from f2f.storage.integrity import check_clip
from f2f.storage.records import Block, Clip, clip_folder

_MOST_BLOCKS = 16
_SEGMENTS_PER_WORKER = 8


@dataclass
class Task:
    """A clip to write, and the blocks of it that are already there."""

    source: Source
    timeline: Timeline
    clip: Clip
    blocks: dict[int, Block] = field(default_factory=dict)
    replaces: Clip | None = None
    """The same source under the name that format 1 gave it."""

    @property
    def missing(self) -> list[int]:
        return [number for number in range(self.clip.block_count) if number not in self.blocks]

    @property
    def missing_frames(self) -> int:
        return sum(len(self.clip.block_frames(number)) for number in self.missing)


@dataclass(frozen=True)
class Segment:
    """Consecutive blocks of one clip, starting at block `first`."""

    source: Source
    timeline: Timeline
    folder: str
    first: int
    refs: Sequence[FrameRef]
    before: Sequence[FrameRef]
    """The frames that lead up to it, for finding a cut at its start."""

    @property
    def blocks(self) -> range:
        return range(self.first, self.first + math.ceil(len(self.refs) / layout.BLOCK_FRAMES))

    @property
    def spans(self) -> range:
        return range(self.first // layout.SPAN_BLOCKS, self.blocks[-1] // layout.SPAN_BLOCKS + 1)


def inspect(source: Source) -> tuple[records.Source, Timeline]:
    """A source's identity and its frames."""
    identity = records.Source(place=source.place, stamp=source.stamp(), content=source.content())
    timeline = source.scan()
    if len(timeline.refs) <= INPUT_FRAMES:  # training needs a frame to forecast too
        raise source.too_short(timeline, INPUT_FRAMES + 1)
    return identity, replace(timeline, frames=None)


def segments(tasks: Sequence[Task], workers: int) -> Iterator[tuple[int, Segment]]:
    """Runs of missing blocks, each with its task's position. They shorten towards the end, so workers finish together.

    A video that cannot seek is not cut, as each part would decode from its start.
    """
    remaining, size = sum(len(task.missing) for task in tasks), layout.BLOCK_FRAMES
    for index, task in enumerate(tasks):
        timeline = task.timeline
        for _, pairs in groupby(enumerate(task.missing), lambda pair: pair[1] - pair[0]):
            run = [number for _, number in pairs]
            first, stop = run[0], run[-1] + 1
            while first < stop:
                share = min(math.ceil(remaining / (workers * _SEGMENTS_PER_WORKER)), _MOST_BLOCKS)
                span_end = first - first % layout.SPAN_BLOCKS + layout.SPAN_BLOCKS
                end = min(first + share, span_end, stop) if timeline.random_access else stop
                refs = timeline.refs[first * size : end * size]
                before = timeline.refs[max(first * size - LOOKBACK, 0) : first * size]
                yield index, Segment(task.source, timeline.outline(), task.clip.folder, first, refs, before)
                remaining, first = remaining - (end - first), end


def survey(
    sources: Sequence[Source], catalog: Catalog | None, pool: Pool, report: ExtractReport, *, verify: bool
) -> tuple[list[Task], list[Clip]]:
    """The clips to write and those that are whole. Sources that cannot be used go into the report."""
    names = Names(catalog, sources)
    stored = [names.by_place(source) for source in sources]
    sources = [replace(own, fps=own.fps or clip.fps) if clip else own for own, clip in zip(sources, stored)]
    whole: list[Clip] = []
    doubtful = []
    with progress("Checking the store", len(sources)) as advance:
        for index, (source, clip) in enumerate(zip(sources, stored)):
            if catalog and clip and _unchanged(source, clip) and not (verify and any(check_clip(catalog, clip.name))):
                whole.append(clip)
            else:
                doubtful.append(index)
                pool.submit(index, inspect, source)
            advance(1)

    found = {}
    with progress("Counting frames", len(doubtful)) as advance:
        for index, result in pool.results():
            found[index] = result
            advance(1)

    tasks = []
    for index in doubtful:
        source = sources[index]
        if isinstance(found[index], F2FError):
            report.skipped[str(source.path)] = str(found[index])
            continue
        identity, timeline = found[index]
        before = stored[index] or names.by_content(source, identity.content)
        name = before.name if before else names.new(source)
        if name != source.name and not before:
            say(f"Another source is already named {source.name!r}, so {source.path} is stored as {name!r}.")
        note(report.notes, source.path, timeline.notes)
        frames = tuple(ref.frame for ref in timeline.refs)
        clip = Clip(
            name=name,
            folder=clip_folder(name, (identity.content, frames, timeline.size, timeline.reading)),
            source=identity,
            frames=frames,
            size=timeline.size,
            step_seconds=timeline.step_seconds,
            reading=timeline.reading,
            fps=source.fps,
            file_names=tuple(source.names[frame] for frame in frames) if isinstance(source, Stills) else None,
        )
        if before and before.pictures == clip.pictures:
            tasks.append(
                Task(
                    source, timeline, clip.model_copy(update={"folder": before.folder}), dict(enumerate(before.blocks))
                )
            )
        else:
            tasks.append(Task(source, timeline, clip, replaces=names.misnamed(source)))
    return tasks, whole


def _unchanged(source: Source, clip: Clip) -> bool:
    try:
        return clip.searched_for_cuts and source.fps == clip.fps and source.stamp() == clip.source.stamp
    except F2FError:
        return False
