"""`f2f evaluate`: every method on every window of the clips."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from f2f.commands.options import (
    Fps,
    HeadFile,
    Horizons,
    Names,
    Overwrite,
    OwnModel,
    RayAddress,
    RunFolder,
    Split,
    TruthFile,
    Videos,
    Workers,
)
from f2f.core.errors import F2FError, SkippedError
from f2f.core.files import Folder, PathLike
from f2f.core.options import listed
from f2f.core.resume import resume_log
from f2f.evaluation.report import DETECTOR_TRUTH, EvaluationReport

_PAGE, _SCORES, _PARTS = "report.html", "scores.json", ".f2f-scored-parts"


def evaluate(
    run: RunFolder,
    videos: Videos,
    *,
    methods: Annotated[
        Names, Option(help="Some of f2f, untrained, track, oracle, copy, shift, warp, nearest, h2f, s2s, x2x.")
    ] = "f2f,untrained,track,copy",
    horizons: Horizons = "short,mid",
    truth: TruthFile = None,
    class_map: Annotated[
        str | Mapping[str, str] | None,
        Option(metavar="LABEL=CLASS,...", help="The detector's names for the labels' classes."),
    ] = None,
    split: Split = "val",
    fps: Fps = None,
    head: HeadFile = None,
    model: OwnModel = None,
    out: Annotated[
        PathLike | None, Option(help="A folder for report.html and scores.json. With it, it resumes.")
    ] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> EvaluationReport:
    """Score forecasts against the frames that then came.

    Example: f2f evaluate run held-out/ --out scores
    """
    from f2f.core.instances import class_key
    from f2f.core.pool import Pool
    from f2f.core.visibility import require_readable
    from f2f.evaluation import scoring
    from f2f.evaluation.page import report_page
    from f2f.evaluation.worker import EvaluationConfig
    from f2f.inference.forecaster import horizon_steps
    from f2f.inference.output_folder import results_in
    from f2f.labels.base import ANY_CLASS
    from f2f.labels.formats import open_labels
    from f2f.labels.targets import find_sequences
    from f2f.trainer.run import RECORD, Run

    names, steps = listed(methods), {name: horizon_steps(name) for name in listed(horizons)}
    trained = Run.open(run, model)
    config, labels = EvaluationConfig.checked(trained, head, names, steps), open_labels(truth) if truth else None
    if class_map and not labels:
        raise F2FError("--class-map renames the classes of labels. Pass those as --truth.")
    report = EvaluationReport(str(labels.path) if labels else DETECTOR_TRUTH)
    with ExitStack() as stack:
        files = Folder(out or stack.enter_context(TemporaryDirectory(prefix="f2f-")))
        with Pool(workers, ray_address) as pool:
            require_readable(pool, trained.files, RECORD)
            sequences = find_sequences(
                pool, videos, split, trained.sampling, labels, steps.values(), report.skipped, fps, report.notes
            )
            if labels:
                config, sequences = scoring.with_labels(config, sequences, labels, class_map or {})
            contents = [sequence.content for sequence in sequences]
            results = stack.enter_context(results_in(files, "evaluate", trained, contents, overwrite))
            results.claim([_PAGE, _SCORES], _PARTS)
            log = stack.enter_context(resume_log(files.path / _PARTS))
            parts = scoring.score_parts(config, sequences, log, pool, report.skipped)
        report.run, report.run_weights = results.provenance.values()
        report.truth_has_masks = config.masks
        scoring.fill_report(report, config, parts)
        clips = {part.source.path: part for _, part in parts.listed}.values()
        report.clips = [part.source.name for part in clips]
        report.trained_on = [part.source.name for part in clips if part.content in trained.record.clips.values()]
        if labels:
            labelled = {name for scores in report.results.values() for name in scores[names[0]]["classes"]}
            known = map(class_key, config.model_cache().forecaster.classes)
            report.classes_the_detector_lacks = sorted(labelled - {ANY_CLASS, *known})
        if out:
            report.page = str(files.path / _PAGE)
            with results.writing(_PAGE) as page, results.writing(_SCORES) as scores:
                page.write_bytes(report_page(report, parts))
                scores.write_text(json.dumps(asdict(report), indent=1))
            log.keep_only(key for key, _ in parts.listed)
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report
