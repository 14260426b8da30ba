"""Which frames of a clip are forecast, with what before them, and against which labels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from f2f.core.errors import F2FError, describe
from f2f.core.files import Paths
from f2f.core.pool import Pool
from f2f.core.windows import INPUT_FRAMES
from f2f.labels.base import LabelFile, LabelSet
from f2f.labels.clips import ClipName
from f2f.pipeline.sources.cuts import LOOKBACK
from f2f.pipeline.sources.discovery import find_sources, note, tell
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import FrameRef, Timeline
from f2f.storage.records import Sampling


@dataclass(frozen=True)
class FrameSequence:
    """Frames of a clip, a step apart."""

    source: Source
    timeline: Timeline
    content: str
    refs: Sequence[FrameRef]
    targets: Mapping[int, LabelFile | None]
    """By position in `refs`, the frames to forecast. None stands for the detector's own masks."""
    number: int = 0
    """Among its clip's sequences."""

    def part(self, positions: Sequence[int], steps: int) -> FrameSequence:
        """Some of the targets, with only the frames that forecasts of up to `steps` steps need."""
        start = max(positions[0] - (INPUT_FRAMES - 1 + steps) - (LOOKBACK - 1), 0)
        targets = {at - start: self.targets[at] for at in positions}
        return replace(self, refs=self.refs[start : positions[-1] + 1], targets=targets)


def find_sequences(
    pool: Pool,
    videos: Paths,
    split: str,
    sampling: Sampling,
    labels: LabelSet | None,
    steps: Collection[int],
    skipped: dict[str, str],
    fps: float | None = None,
    notes: dict[str, str] | None = None,
) -> list[FrameSequence]:
    """The sequences of all the clips, for forecasts of `steps` steps. Why a clip gave none goes into `skipped`."""
    notes = {} if notes is None else notes
    sources, problems = find_sources(videos, split, sampling, fps, notes)
    skipped |= problems
    for index, source in enumerate(sources):
        try:
            labelled = labels.frames(ClipName.of(source), alone=len(sources) == 1) if labels else None
            if labels and not labelled:
                raise F2FError(
                    f"{labels.path} has no labels that are named as its own, such as {source.name}/000030.jpg or "
                    f"{source.name}.txt. Pass its own labels, or name them or the clip alike."
                )
            pool.submit(index, _sequences, source, labelled, min(steps), max(steps))
        except F2FError as error:
            skipped[str(source.path)] = str(error)
    found = []
    for index, result in sorted(pool.results(), key=lambda pair: pair[0]):
        if isinstance(result, F2FError):
            skipped[str(sources[index].path)] = str(result)
        else:
            note(notes, sources[index].path, result[1])
            found += result[0]
    if labels:
        note(notes, labels.path, labels.remarks)
    tell(notes)
    if not found:
        raise F2FError(describe(skipped))
    return found


def _sequences(
    source: Source, labelled: Mapping[int, LabelFile] | None, least_steps: int, most_steps: int
) -> tuple[list[FrameSequence], Sequence[str]]:
    """Every frame with enough history, or the labelled ones, which may lie between steps; and the clip's notes."""
    content, first = source.content(), INPUT_FRAMES - 1 + least_steps
    if source.annotated is not None:
        labels = labelled.get(source.annotated) if labelled else None
        if labelled and not labels:
            raise F2FError(f"The labels are not of its frame {source.annotated}, which is the one to forecast.")
        source = source.extended(INPUT_FRAMES - 1 + most_steps)
    timeline = source.scan(every_frame=bool(labelled))
    refs, sequence = timeline.refs, partial(FrameSequence, source, timeline.outline(), content)
    if len(refs) <= first:
        raise source.too_short(timeline, first + 1)
    if source.annotated is not None:
        return [sequence(refs, {len(refs) - 1: labels})], timeline.notes
    if not labelled:
        return [sequence(refs, dict.fromkeys(range(first, len(refs))))], timeline.notes
    if max(labelled) >= timeline.source_frames:
        raise F2FError(
            f"{labelled[max(labelled)].path} labels its frame {max(labelled)}, counted from zero, but it has "
            f"{timeline.source_frames}. Check that they are its own labels, and how they count frames."
        )
    assert timeline.frames
    found = [
        sequence(own, {at: labelled[own[at].frame] for at in positions if at >= first}, number)
        for number, (own, positions) in enumerate(timeline.frames.sequences(labelled))
        if positions[-1] >= first
    ]
    if not found:
        raise F2FError(f"No labelled frame has the {first * timeline.step} frames before it that a forecast needs.")
    return found, timeline.notes
