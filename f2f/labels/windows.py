"""Which frames of a clip are forecast, with what before them, and against which labels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from f2f.labels.base import LabelFile, LabelSet
from f2f.labels.cityscapes import find_gt_fine
from f2f.labels.coco import CocoLabels
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.sources.cuts import LOOKBACK
from f2f.pipeline.sources.discovery import PathLike, Paths, describe, find_sources
from f2f.pipeline.sources.source import Pick, Source, Timeline
from f2f.storage.errors import F2FError
from f2f.storage.files import local_path
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import Sampling


@dataclass(frozen=True)
class Chain:
    """Frames of a clip, a step apart."""

    source: Source
    timeline: Timeline
    content: str
    picks: Sequence[Pick]
    targets: Mapping[int, LabelFile | None]
    """By position in `picks`, the frames to forecast. None stands for the detector's own masks."""

    def part(self, positions: Sequence[int], steps: int) -> Chain:
        """Some of the targets, with only the frames that forecasts of up to `steps` steps need."""
        start = max(positions[0] - (INPUT_FRAMES - 1 + steps) - (LOOKBACK - 1), 0)
        picks, timeline = self.picks[start : positions[-1] + 1], replace(self.timeline, picks=())
        return Chain(self.source, timeline, self.content, picks, {at - start: self.targets[at] for at in positions})


def open_labels(path: PathLike) -> LabelSet:
    """A COCO JSON file, or Cityscapes' `gtFine`."""
    found = local_path(path)
    if not found.exists():
        raise F2FError(f"{found} does not exist. Pass Cityscapes' gtFine folder, or a COCO JSON file.")
    return CocoLabels(found) if found.is_file() else find_gt_fine(found)


def find_chains(
    pool: Pool,
    videos: Paths,
    split: str,
    sampling: Sampling,
    labels: LabelSet | None,
    steps: Collection[int],
    skipped: dict[str, str],
) -> list[Chain]:
    """The chains of all the clips, for forecasts of `steps` steps. Why a clip gave none goes into `skipped`."""
    sources, problems = find_sources(videos, split, sampling)
    skipped |= problems
    for index, source in enumerate(sources):
        try:
            labelled = labels.frames(source, alone=len(sources) == 1) if labels else None
            pool.submit(index, _chains, source, labelled, min(steps), max(steps))
        except F2FError as error:
            skipped[str(source.path)] = str(error)
    found = []
    for index, result in sorted(pool.results(), key=lambda pair: pair[0]):
        if isinstance(result, F2FError):
            skipped[str(sources[index].path)] = str(result)
        else:
            found += result
    if not found:
        raise F2FError(describe(skipped))
    return found


def _chains(source: Source, labelled: Mapping[int, LabelFile] | None, least_steps: int, most_steps: int) -> list[Chain]:
    """Every frame with enough history, or the labelled ones. Those may lie between steps, and so on several chains."""
    content, first = source.content(), INPUT_FRAMES - 1 + least_steps
    if source.annotated is not None:
        labels = labelled.get(source.annotated) if labelled else None
        if labelled and not labels:
            raise F2FError(f"The labels are not of its frame {source.annotated}, which is the one to forecast.")
        source = source.extended(INPUT_FRAMES - 1 + most_steps)
    timeline = source.scan()
    picks = timeline.picks
    if len(picks) <= first:
        raise source.too_short(timeline, first + 1)
    if source.annotated is not None:
        return [Chain(source, timeline, content, picks, {len(picks) - 1: labels})]
    if not labelled:
        return [Chain(source, timeline, content, picks, dict.fromkeys(range(first, len(picks))))]
    if max(labelled) >= timeline.source_frames:
        raise F2FError(
            f"{labelled[max(labelled)].path} labels its frame {max(labelled)}, but it has {timeline.source_frames}. "
            "Frames are counted from zero."
        )
    found = [
        Chain(source, timeline, content, phase, targets)
        for phase in _phases(source, timeline.step)
        if (
            targets := {
                at: labelled[pick.frame] for at, pick in enumerate(phase) if at >= first and pick.frame in labelled
            }
        )
    ]
    if not found:
        raise F2FError(f"No labelled frame has the {first * timeline.step} frames before it that a forecast needs.")
    return found


def _phases(source: Source, step: int) -> Iterator[Sequence[Pick]]:
    every = (
        replace(source, sampling=source.sampling.model_copy(update={"frame_step": 1, "step_seconds": None}))
        .scan()
        .picks
    )
    return (every[phase::step] for phase in range(step))
