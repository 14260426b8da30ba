"""`reproduce`: every stage is a command that resumes, so the whole does too."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from f2f.baselines import driver as baselines
from f2f.evaluation.driver import evaluate
from f2f.evaluation.methods import METHODS
from f2f.evaluation.page import Table, render
from f2f.evaluation.report import EvaluationReport, shown
from f2f.evaluation.submission import export
from f2f.finetuning.driver import finetune
from f2f.finetuning.start import UNTRAINED
from f2f.labels.cityscapes import find_gt_fine
from f2f.pipeline.detector.weights import COCO, load_weights
from f2f.pipeline.extraction.driver import extract
from f2f.pipeline.runtime.console import say
from f2f.pipeline.runtime.ray_start import ray_session
from f2f.pipeline.sources.cityscapes import SEQUENCES
from f2f.pipeline.sources.discovery import PathLike, SkippedError, find_sources
from f2f.prediction.forecaster import HORIZONS
from f2f.reproduction.published import TABLES, TEST_SET, Published
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, holds_other_files, local_path
from f2f.storage.layout import INPUT_FRAMES
from f2f.storage.records import Sampling
from f2f.training.driver import train

_MARK, _TABLES = "reproduction", "tables.html"
_BESIDE = "Beside each figure, in brackets, is the paper's on Cityscapes."


@dataclass(frozen=True)
class ReproduceReport:
    tables: str
    evaluation: EvaluationReport
    submissions: dict[str, str]
    """By method, the archive for the test server."""

    def __rich__(self) -> Group:
        return Group(self.evaluation, Text(f"The paper's tables: {self.tables}", overflow="ignore", no_wrap=True))


def reproduce(
    cityscapes: PathLike,
    out: PathLike = "out/reproduce",
    *,
    detector: str | Path = COCO,
    model: str = "paper",
    minutes: float | None = None,
    steps: int = 24000,
    workers: int | None = None,
) -> ReproduceReport:
    """Run the paper's experiments on a Cityscapes root. The options are those of `f2f reproduce`."""
    labels, files = find_gt_fine(local_path(cityscapes)), Folder(out)
    root, store, run = labels.path.parent, files.path / "store.zarr", files.path / "run"
    find_sources(root, "train", Sampling())
    sequences, _ = find_sources(root, "val", Sampling())
    if files.read(_MARK) is None and holds_other_files(files, ()):
        raise F2FError(f"{files.location} holds other files. Pass a new folder as --out.")
    with files.lock(), ExitStack() as stack:
        files.sweep()
        files.write(_MARK, b"")
        if detector in UNTRAINED or set(labels.classes) - set(load_weights(detector).architecture.classes):
            say("Training the detector on Cityscapes' classes")
            tuned = files.path / "detector.safetensors"
            detector = finetune(root, tuned, detector=detector, input_size="native", steps=steps).detector
        if workers != 1:
            stack.enter_context(ray_session())
        say("Extracting features")
        extract(root, store, detector=detector, workers=workers)
        say("Training the forecaster")
        train(
            store, run, model=model, config="cityscapes" if model == "paper" else None, minutes=minutes, workers=workers
        )
        for kind in baselines.KINDS:
            say(f"Training the baseline {kind}")
            baselines.train(kind, root, run, truth=root, steps=steps)
        say("Scoring every method")
        score = partial(evaluate, run, root, truth=root, overwrite=True, workers=workers)
        scores = score(methods=list(METHODS), out=files.path / "evaluation")
        results = dict(scores.results)
        if any(source.extended(INPUT_FRAMES - 1 + HORIZONS["long"]) != source for source in sequences):
            methods, folder = list(TABLES[-1].rows), files.path / "evaluation-long"
            try:
                long = score(methods=methods, horizons="long", out=folder)
            except SkippedError as error:  # most sequences are too short, and its report lists them
                long = error.report
            results |= long.results
        submissions = {
            method: export(run, root, files.path / "test" / method, method=method, workers=workers).archive
            for method in TEST_SET.rows
            if (root / SEQUENCES / "test").is_dir()
        }
        tables = [_beside(table, results) for table in TABLES]
        sent = (
            f"Send the archives in {files.path / 'test'} to the server."
            if submissions
            else "There is no test split here."
        )
        tables.insert(3, _beside(TEST_SET, {})._replace(note=f"Only Cityscapes' server can score the test set. {sent}"))
        files.write(_TABLES, render("The paper's experiments", scores, tables, {}))
    return ReproduceReport(str(files.path / _TABLES), scores, submissions)


def _beside(table: Published, results: Mapping[str, Any]) -> Table:
    columns = list(product(table.horizons, table.metrics))
    rows = {
        method: [
            (shown(results[horizon][method][metric.lower()] if horizon in results else None), f"({shown(theirs)})")
            for (horizon, metric), theirs in zip(columns, figures, strict=True)
        ]
        for method, figures in table.rows.items()
    }
    note = (
        _BESIDE
        if table.horizons[0] in results
        else "No sequence has the 36 frames before its annotated one that this takes."
    )
    return Table(table.title, note, dict.fromkeys(table.horizons, table.metrics), rows)
