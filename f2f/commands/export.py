"""`f2f export`: forecasts for Cityscapes' test server."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from f2f.commands.options import Cityscapes, HeadFile, HorizonName, OwnModel, RunFolder, Split, Workers
from f2f.core.errors import F2FError, SkippedError
from f2f.core.files import Folder, PathLike
from f2f.core.resume import work_folder

_JOB = "job"


@dataclass(frozen=True)
class ExportReport:
    results: str
    archive: str
    frames: int
    skipped: dict[str, str]

    def __str__(self) -> str:
        return f"Forecast {self.frames} frames into {self.results}\nFor the server: {self.archive}"


def export(
    run: RunFolder,
    cityscapes: Cityscapes,
    out: Annotated[PathLike, Option(help="The folder for results/ and submission.zip.")],
    *,
    method: Annotated[str, Option(help="Any method of `evaluate`.")] = "f2f",
    horizon: HorizonName = "mid",
    split: Split = "test",
    head: HeadFile = None,
    model: OwnModel = None,
    workers: Workers = None,
) -> ExportReport:
    """Write forecasts for Cityscapes' test server. Run again, it resumes.

    Example: f2f export run cityscapes/ --out submission
    """
    from f2f.core.console import progress
    from f2f.core.instances import class_key
    from f2f.core.pool import Pool
    from f2f.evaluation.submission import LABEL_IDS, export_frame, write_archive
    from f2f.evaluation.worker import EvaluationConfig
    from f2f.inference.forecaster import horizon_steps
    from f2f.labels.targets import find_sequences
    from f2f.trainer.run import Run

    trained, files, steps = Run.open(run, model), Folder(out), {str(horizon): horizon_steps(horizon)}
    config, results = EvaluationConfig.checked(trained, head, [method], steps), Folder(files.path / "results")
    if not LABEL_IDS.keys() & set(map(class_key, config.model_cache().forecaster.classes)):
        raise F2FError(f"The detector of {run} has none of Cityscapes' classes. Make one with `f2f finetune`.")
    job, skipped = f"{config.digest} {split}\n".encode(), dict[str, str]()
    other = "other files, or an export with other options or frames"
    with work_folder(files, _JOB, job, other) as before, Pool(workers) as pool:
        sequences = find_sequences(pool, cityscapes, split, trained.sampling, None, steps.values(), skipped)
        if any(sequence.source.annotated is None for sequence in sequences):
            raise F2FError(f"{cityscapes} is not a Cityscapes root. For other video, use `f2f predict`.")
        contents = [sequence.content.encode() for sequence in sequences]
        if not set(before.removeprefix(job).split()) <= set(contents):
            raise F2FError(f"{files.location} holds {other}. Pass a new folder as --out.")
        files.write(_JOB, job + b"\n".join(contents))
        missing = [own for own in sequences if results.read(f"{own.source.path.stem}.txt") is None]
        for sequence in missing:
            pool.submit(str(sequence.source.path), export_frame, config, sequence, results.location)
        with progress("Forecasting", len(missing)) as advance:
            for path, error in pool.results():
                skipped |= {path: str(error)} if error else {}
                advance(1)
        report = ExportReport(results.location, str(files.path / "submission.zip"), len(sequences), skipped)
        if skipped:  # the server refuses an archive that lacks a frame
            raise SkippedError(skipped, report)
        write_archive(results, Path(report.archive))
    return report
