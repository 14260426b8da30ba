"""Cutting clips into parts, scoring those on the workers, and summing them up."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from f2f.core.console import progress
from f2f.core.errors import F2FError, describe
from f2f.core.pool import Pool
from f2f.core.records import sha256
from f2f.core.resume import ResumeLog
from f2f.core.windows import INPUT_FRAMES
from f2f.evaluation.parts import Parts
from f2f.evaluation.report import EvaluationReport
from f2f.evaluation.summary import summarise
from f2f.evaluation.tracking import tracking_score
from f2f.evaluation.truth import ALL, BOX
from f2f.evaluation.worker import EvaluationConfig, score_part
from f2f.labels.base import LabelSet
from f2f.labels.formats import Renamed, class_mapping
from f2f.labels.targets import FrameSequence

_PART_FRAMES = 32


def with_labels(
    config: EvaluationConfig, sequences: list[FrameSequence], labels: LabelSet, class_map: str | Mapping[str, str]
) -> tuple[EvaluationConfig, list[FrameSequence]]:
    """Both, with the labels' classes under the names that `class_map` gives them."""
    mapping = class_mapping(class_map, labels, config.model_cache().forecaster.classes[1:])
    if not (classes := tuple(dict.fromkeys(mapping.get(name, name) for name in labels.classes))):
        raise F2FError(f"Every object in {labels.path} is marked as ignored. Pass other labels.")
    renamed = [
        replace(own, targets={at: file and Renamed(file, mapping) for at, file in own.targets.items()})
        for own in sequences
    ]
    return replace(config, classes=classes, masks=labels.has_masks), renamed


def _cut(sequence: FrameSequence, steps: int) -> Iterator[FrameSequence]:
    """Parts that workers can take on their own. A video that cannot seek stays whole."""
    targets = sorted(sequence.targets)
    length = _PART_FRAMES if sequence.timeline.random_access else len(sequence.refs)
    groups = (np.array(targets) - targets[0]) // length
    return (
        sequence.part(group.tolist(), steps)
        for group in np.split(np.array(targets), np.flatnonzero(np.diff(groups)) + 1)
    )


def _key(config: EvaluationConfig, part: FrameSequence) -> str:
    labels = [(position, file and file.identity()) for position, file in part.targets.items()]
    return sha256(str((config.digest, config.classes, part.content, part.refs, labels)))


def score_parts(
    config: EvaluationConfig, sequences: list[FrameSequence], log: ResumeLog, pool: Pool, skipped: dict[str, str]
) -> Parts:
    """Score the parts that an earlier call has not. Returns those of the clips that gave no error."""
    wanted = [(_key(config, part), part) for own in sequences for part in _cut(own, max(config.horizons.values()))]
    missing = [(key, part) for key, part in wanted if key not in log]
    for index, (_, part) in enumerate(missing):
        pool.submit(index, score_part, config, part)
    with progress("Scoring frames", sum(len(part.targets) for _, part in missing)) as advance:
        for index, result in pool.results():
            key, part = missing[index]
            if isinstance(result, F2FError):
                skipped[str(part.source.path)] = str(result)
            else:
                log[key] = result
            advance(len(part.targets))
    good = [(key, part) for key, part in wanted if str(part.source.path) not in skipped]
    if not good:
        raise F2FError(describe(skipped))
    return Parts(log, good)


def fill_report(report: EvaluationReport, config: EvaluationConfig, parts: Parts) -> None:
    for horizon, count in config.horizons.items():
        blocks = parts.blocks(horizon)
        if not len(blocks):
            report.skipped[f"horizon {horizon}"] = (
                f"It takes {INPUT_FRAMES + count} frames a step apart, and no clip has that many between scene cuts. "
                "Use longer clips, or leave it out of --horizons."
            )
            continue
        for method in config.methods:
            predictions, windows = parts.rows(horizon, method)
            scores = summarise(predictions, windows, blocks, config.classes, config.masks)
            scores["idf1"] = tracking_score(parts.tracks(horizon, method))
            report.results.setdefault(horizon, {})[method] = scores
        seconds = [round(count * step, 3) for _, part in parts.listed if (step := part.timeline.step_seconds)]
        report.horizons[horizon] = {
            "steps": count,
            "seconds": [min(seconds), max(seconds)] if seconds else None,
            "windows": len(blocks),
            "objects": int(windows["objects"][:, :, ALL if config.masks else BOX].sum()),
            "windows_across_cuts": parts.across_cuts(horizon),
        }
    if not report.results:
        raise F2FError(describe(report.skipped))
