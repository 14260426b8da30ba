"""`evaluate`: every method on every window of the clips."""

from __future__ import annotations

import json
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from f2f.evaluation.report import DETECTOR_TRUTH, EvaluationReport, scores
from f2f.evaluation.worker import Part, Scored, inspect, score_part
from f2f.labels.cityscapes import find_gt_fine, labels_of
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.sources.discovery import PathLike, Paths, SkippedError, describe, find_sources
from f2f.pipeline.sources.source import Source, Timeline
from f2f.prediction.forecaster import horizon_steps
from f2f.prediction.methods import METHODS
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder
from f2f.storage.layout import INPUT_FRAMES, LEVELS
from f2f.trainer.run import Run

_PART_FRAMES = 32


def evaluate(
    run: PathLike,
    videos: Paths,
    *,
    methods: str | Sequence[str] = ("f2f", "copy"),
    horizons: str | Sequence[str] = ("short", "mid"),
    truth: PathLike | None = None,
    split: str = "val",
    out: PathLike | None = None,
    workers: int | None = None,
) -> EvaluationReport:
    """Score methods on the videos. The options are those of `f2f evaluate`.

    Raises:
        SkippedError: after the good clips are scored, if any source could not be used.
    """
    names, steps = _listed(methods), {name: horizon_steps(name) for name in _listed(horizons)}
    if unknown := [name for name in names if name not in METHODS]:
        raise F2FError(f"There is no method {unknown[0]!r}. The methods are {', '.join(METHODS)}.")
    trained = Run.open(run)
    for level in LEVELS:
        trained.weights(level)
    gt_fine = find_gt_fine(Path(truth).expanduser().absolute()) if truth else None
    sources, skipped = find_sources(videos, split, trained.header().manifest.sampling)
    report = EvaluationReport(str(gt_fine) if gt_fine else DETECTOR_TRUTH, skipped=skipped)

    with Pool(workers) as pool:
        for index, source in enumerate(sources):
            pool.submit(index, inspect, source)
        inspected, occasion, total = dict(pool.results()), secrets.token_hex(8), 0
        for index, source in enumerate(sources):
            try:
                if isinstance(inspected[index], F2FError):
                    raise inspected[index]
                for number, part in enumerate(_parts(source, inspected[index][1], steps, gt_fine)):
                    frames = len(part.picks) - part.first_scored
                    pool.submit(
                        (index, number, frames), score_part, trained.files.location, occasion, part, names, steps
                    )
                    total += frames
            except F2FError as error:
                skipped[str(source.path)] = str(error)
        finished: dict[tuple[int, int], Scored] = {}
        with progress("Scoring frames", total) as advance:
            for (index, number, frames), result in pool.results():
                advance(frames)
                if isinstance(result, F2FError):
                    skipped[str(sources[index].path)] = str(result)
                else:
                    finished[index, number] = result

    used = [index for index, source in enumerate(sources) if str(source.path) not in skipped]
    if not used:
        raise F2FError(describe(skipped))
    windows = [
        window for key in sorted(finished) if str(sources[key[0]].path) not in skipped for window in finished[key]
    ]
    _summarise(report, windows, names, steps, [inspected[index][1] for index in used])
    report.clips = [sources[index].name for index in used]
    contents = set(trained.record.clips.values())
    report.trained_on = [sources[index].name for index in used if inspected[index][0] in contents]
    if gt_fine:
        labelled = {name for methods_ in report.results.values() for name in methods_[names[0]]["classes"]}
        report.classes_the_detector_lacks = sorted(
            labelled - set(Weights.of_store(trained.header()).architecture.classes)
        )
    if out:
        Folder(out).write("scores.json", json.dumps(asdict(report), indent=1).encode())
    if skipped:
        raise SkippedError(skipped, report)
    return report


def _listed(names: str | Sequence[str]) -> list[str]:
    return list(
        dict.fromkeys(name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names or [""]))
    )


def _parts(source: Source, timeline: Timeline, steps: Mapping[str, int], gt_fine: Path | None) -> Iterator[Part]:
    picks, first = timeline.picks, INPUT_FRAMES - 1 + min(steps.values())
    if len(picks) <= first:
        raise source.too_short(timeline, first + 1)
    if source.annotated is not None:
        yield Part(source, timeline.source_size, picks, len(picks) - 1, gt_fine and labels_of(source.path, gt_fine))
        return
    if gt_fine:
        raise F2FError(f"It is not a Cityscapes sequence, so {gt_fine} has no labels for it. Leave --truth out.")
    length = _PART_FRAMES if timeline.random_access else len(picks)
    for start in range(first, len(picks), length):
        lead = min(start, INPUT_FRAMES - 1 + max(steps.values()))
        yield Part(source, timeline.source_size, picks[start - lead : start + length], lead, None)


def _summarise(
    report: EvaluationReport, windows: Scored, names: list[str], steps: Mapping[str, int], timelines: list[Timeline]
) -> None:
    grouped = defaultdict(list)
    for horizon, method, matches in windows:
        grouped[horizon, method].append(matches)
    for horizon, count in steps.items():
        first = grouped[horizon, names[0]]
        if not first:
            report.skipped[f"horizon {horizon}"] = (
                f"It takes {INPUT_FRAMES + count} frames a step apart, and no clip is that long. "
                "Use longer clips, or leave it out of --horizons."
            )
            continue
        seconds = [round(count * timeline.step_seconds, 3) for timeline in timelines if timeline.step_seconds]
        report.results[horizon] = {name: scores(grouped[horizon, name]) for name in names}
        report.horizons[horizon] = {
            "steps": count,
            "seconds": [min(seconds), max(seconds)] if seconds else None,
            "windows": len(first),
            "objects": sum(matches.objects for window in first for matches in window.values()),
        }
