"""`f2f reproduce`: the experiments of Luc et al. (2018). Every stage is a command that resumes, so the whole does."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from rich.console import Group
from rich.text import Text
from typer import Option

from f2f.commands import baseline
from f2f.commands.evaluate import evaluate
from f2f.commands.export import export
from f2f.commands.extract import extract
from f2f.commands.finetune import finetune
from f2f.commands.options import Cityscapes, Workers
from f2f.commands.train import train
from f2f.core.errors import SkippedError
from f2f.core.files import Folder, PathLike, local_path
from f2f.core.resume import work_folder
from f2f.core.windows import INPUT_FRAMES
from f2f.evaluation.report import EvaluationReport

_TABLES = "tables.html"


@dataclass(frozen=True)
class ReproduceReport:
    tables: str
    evaluation: EvaluationReport
    submissions: dict[str, str]
    """By method, the archive for the test server."""

    def __rich__(self) -> Group:
        return Group(self.evaluation, Text(f"The paper's tables: {self.tables}", overflow="ignore", no_wrap=True))


def reproduce(
    cityscapes: Cityscapes,
    out: Annotated[PathLike, Option(help="The folder to work in.")] = "out/reproduce",
    *,
    detector: Annotated[
        str | Path,
        Option(metavar="coco|coco-v2|small|FILE", help="It is fine-tuned unless it has Cityscapes' classes."),
    ] = "coco",
    model: Annotated[Literal["paper", "motion"], Option(help="The forecaster.")] = "paper",
    minutes: Annotated[float | None, Option(help="For the forecaster. [default: the model's full training]")] = None,
    steps: Annotated[int, Option(help="For the detector, and for each baseline that learns.")] = 24000,
    workers: Workers = None,
) -> ReproduceReport:
    """Run the paper's experiments, and set its figures beside the results. Run again, it resumes.

    Example: f2f reproduce cityscapes/ --detector model_final_af9cf5.pkl
    """
    from f2f.core.console import say
    from f2f.core.ray_start import ray_session
    from f2f.evaluation.baselines.training import KINDS
    from f2f.evaluation.methods import METHODS
    from f2f.evaluation.paper_tables import TABLES, TEST_SET, tables_page
    from f2f.finetuning.start import UNTRAINED
    from f2f.inference.forecaster import HORIZONS
    from f2f.labels.cityscapes import find_gt_fine
    from f2f.pipeline.detectors.loading import load_detector
    from f2f.pipeline.sources.cityscapes import SEQUENCES
    from f2f.pipeline.sources.discovery import find_sources
    from f2f.storage.records import Sampling

    labels, files = find_gt_fine(local_path(cityscapes)), Folder(out)
    root, store, run = labels.path.parent, files.path / "store.zarr", files.path / "run"
    find_sources(root, "train", Sampling())
    sequences, _ = find_sources(root, "val", Sampling())
    with work_folder(files, "reproduction", b"", "other files"), ExitStack() as stack:
        if detector in UNTRAINED or set(labels.classes) - set(load_detector(detector).classes):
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
        for kind in KINDS:
            say(f"Training the baseline {kind}")
            baseline.train(kind, root, run, truth=root, steps=steps)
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
        sent = (
            f"Send the archives in {files.path / 'test'} to the server."
            if submissions
            else "There is no test split here."
        )
        files.write(_TABLES, tables_page(scores, results, sent))
    return ReproduceReport(str(files.path / _TABLES), scores, submissions)
