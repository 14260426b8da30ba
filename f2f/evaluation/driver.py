"""`evaluate`: every method on every window of the clips."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from tempfile import TemporaryDirectory

import numpy as np

from f2f.evaluation.page import report_page
from f2f.evaluation.parts import FOLDER, Parts
from f2f.evaluation.report import DETECTOR_TRUTH, EvaluationReport
from f2f.evaluation.summary import summarise
from f2f.evaluation.tracking import tracking_score
from f2f.evaluation.truth import ALL, BOX
from f2f.evaluation.worker import Plan, score_part
from f2f.labels.base import ANY_CLASS
from f2f.labels.formats import Renamed, class_mapping, open_labels
from f2f.labels.windows import Chain, find_chains
from f2f.pipeline.detector.instances import class_key
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.options import listed
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.runtime.visibility import require_readable
from f2f.pipeline.sources.discovery import PathLike, Paths, SkippedError, describe
from f2f.prediction.forecaster import horizon_steps
from f2f.prediction.results import results_in
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import sha256
from f2f.trainer.run import RECORD, Run

_PAGE, _SCORES = "report.html", "scores.json"
_PART_FRAMES = 32


def evaluate(
    run: PathLike,
    videos: Paths,
    *,
    methods: str | Sequence[str] = ("f2f", "copy"),
    horizons: str | Sequence[str] = ("short", "mid"),
    truth: PathLike | None = None,
    class_map: str | Mapping[str, str] | None = None,
    split: str = "val",
    fps: float | None = None,
    head: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
) -> EvaluationReport:
    """Score methods on the videos. The options are those of `f2f evaluate`.

    Raises:
        SkippedError: after the good clips are scored, if any source could not be used.
    """
    names, steps = listed(methods), {name: horizon_steps(name) for name in listed(horizons)}
    trained = Run.open(run)
    plan, labels = Plan.checked(trained, head, names, steps), open_labels(truth) if truth else None
    if class_map and not labels:
        raise F2FError("--class-map renames the classes of labels. Pass those as --truth.")
    report = EvaluationReport(str(labels.path) if labels else DETECTOR_TRUTH)

    with ExitStack() as stack:
        files = Folder(out or stack.enter_context(TemporaryDirectory(prefix="f2f-")))
        with Pool(workers, ray_address) as pool:
            require_readable(pool, trained.files, RECORD)
            chains = find_chains(
                pool, videos, split, trained.sampling, labels, steps.values(), report.skipped, fps, report.notes
            )
            if labels:
                known = plan.toolkit().forecaster.classes
                mapping = class_mapping(class_map or {}, labels, known[1:])
                classes = tuple(dict.fromkeys(mapping.get(name, name) for name in labels.classes))
                if not classes:
                    raise F2FError(f"Every object in {labels.path} is marked as ignored. Pass other labels.")
                plan, chains = replace(plan, classes=classes, masks=labels.has_masks), _renamed(chains, mapping)
            contents = [chain.content for chain in chains]
            results = stack.enter_context(results_in(files, "evaluate", trained, contents, overwrite))
            results.claim([_PAGE, _SCORES], FOLDER)
            files.sweep(FOLDER)
            wanted = [(_key(plan, part), part) for chain in chains for part in _cut(chain, max(steps.values()))]
            parts = _score(plan, Parts(files, wanted), pool, report.skipped)
        report.run, report.run_weights = results.provenance.values()
        report.truth_has_masks = plan.masks
        _summarise(report, plan, parts)
        clips = {part.source.path: part for _, part in parts.listed}.values()
        report.clips = [part.source.name for part in clips]
        report.trained_on = [part.source.name for part in clips if part.content in trained.record.clips.values()]
        if labels:
            labelled = {name for scores in report.results.values() for name in scores[names[0]]["classes"]}
            report.classes_the_detector_lacks = sorted(labelled - {ANY_CLASS, *map(class_key, known)})
        if out:
            report.page = str(files.path / _PAGE)
            with results.writing(_PAGE) as page, results.writing(_SCORES) as scores:
                page.write_bytes(report_page(report, parts))
                scores.write_text(json.dumps(asdict(report), indent=1))
            parts.forget_others()
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report


def _renamed(chains: list[Chain], mapping: Mapping[str, str]) -> list[Chain]:
    return [
        replace(chain, targets={at: file and Renamed(file, mapping) for at, file in chain.targets.items()})
        for chain in chains
    ]


def _cut(chain: Chain, steps: int) -> Iterator[Chain]:
    """Parts that workers can take on their own. A video that cannot seek stays whole."""
    targets = sorted(chain.targets)
    length = _PART_FRAMES if chain.timeline.random_access else len(chain.picks)
    groups = (np.array(targets) - targets[0]) // length
    return (
        chain.part(group.tolist(), steps) for group in np.split(np.array(targets), np.flatnonzero(np.diff(groups)) + 1)
    )


def _key(plan: Plan, part: Chain) -> str:
    labels = [(position, file and file.identity()) for position, file in part.targets.items()]
    return sha256(str((plan.digest, plan.classes, part.content, part.picks, labels)))[:32]


def _score(plan: Plan, parts: Parts, pool: Pool, skipped: dict[str, str]) -> Parts:
    """Score the parts that an earlier call has not. Returns those of the clips that gave no error."""
    missing = [(key, part) for key, part in parts.listed if not parts.has(key)]
    for index, (_, part) in enumerate(missing):
        pool.submit(index, score_part, plan, part)
    with progress("Scoring frames", sum(len(part.targets) for _, part in missing)) as advance:
        for index, result in pool.results():
            key, part = missing[index]
            if isinstance(result, F2FError):
                skipped[str(part.source.path)] = str(result)
            else:
                parts.write(key, result)
            advance(len(part.targets))
    good = [(key, part) for key, part in parts.listed if str(part.source.path) not in skipped]
    if not good:
        raise F2FError(describe(skipped))
    return Parts(parts.files, good)


def _summarise(report: EvaluationReport, plan: Plan, parts: Parts) -> None:
    for horizon, count in plan.horizons.items():
        blocks = parts.blocks(horizon)
        if not len(blocks):
            report.skipped[f"horizon {horizon}"] = (
                f"It takes {INPUT_FRAMES + count} frames a step apart, and no clip has that many between scene cuts. "
                "Use longer clips, or leave it out of --horizons."
            )
            continue
        for method in plan.methods:
            predictions, windows = parts.rows(horizon, method)
            scores = summarise(predictions, windows, blocks, plan.classes, plan.masks)
            scores["idf1"] = tracking_score(parts.tracks(horizon, method))
            report.results.setdefault(horizon, {})[method] = scores
        seconds = [round(count * step, 3) for _, part in parts.listed if (step := part.timeline.step_seconds)]
        report.horizons[horizon] = {
            "steps": count,
            "seconds": [min(seconds), max(seconds)] if seconds else None,
            "windows": len(blocks),
            "objects": int(windows["objects"][:, :, ALL if plan.masks else BOX].sum()),
            "windows_across_cuts": parts.across_cuts(horizon),
        }
    if not report.results:
        raise F2FError(describe(report.skipped))
