"""`export`: a method's forecasts in the form that Cityscapes' test server and official scorer take."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from f2f.evaluation.methods import METHODS
from f2f.evaluation.worker import Plan, questions
from f2f.labels.cityscapes import CLASSES
from f2f.labels.windows import Chain, find_chains
from f2f.pipeline.detector.instances import class_key
from f2f.pipeline.runtime.console import progress
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.sources.discovery import PathLike, SkippedError
from f2f.prediction.forecaster import horizon_steps
from f2f.storage.errors import F2FError
from f2f.storage.files import Folder, holds_other_files, replacing
from f2f.storage.records import sha256
from f2f.trainer.run import Run

_JOB, _RESULTS, _ARCHIVE = "job", "results", "submission.zip"
_LABEL_IDS = {name: id_ for id_, name in CLASSES.items()}


@dataclass(frozen=True)
class ExportReport:
    results: str
    archive: str
    frames: int
    skipped: dict[str, str] = field(default_factory=dict)


def export(
    run: PathLike,
    cityscapes: PathLike,
    out: PathLike,
    *,
    method: str = "f2f",
    horizon: str = "mid",
    split: str = "test",
    head: PathLike | None = None,
    workers: int | None = None,
) -> ExportReport:
    """Forecast the annotated frame of each sequence of a split. The options are those of `f2f export`."""
    trained, files, steps = Run.open(run), Folder(out), {horizon: horizon_steps(horizon)}
    plan = Plan.checked(trained, head, [method], steps)
    if not _LABEL_IDS.keys() & set(map(class_key, plan.toolkit().forecaster.classes)):
        raise F2FError(f"The detector of {run} has none of Cityscapes' classes. Make one with `f2f finetune`.")
    job, skipped = sha256(plan.digest + split).encode(), dict[str, str]()
    taken = F2FError(
        f"{files.location} holds other files, or an export with other options or frames. Pass a new --out."
    )
    if not (files.read(_JOB) or b"").startswith(job) and holds_other_files(files, ()):
        raise taken
    with files.lock(), Pool(workers) as pool:
        chains = find_chains(pool, cityscapes, split, trained.sampling, None, steps.values(), skipped)
        if any(chain.source.annotated is None for chain in chains):
            raise F2FError(f"{cityscapes} is not a Cityscapes root. For other video, use `f2f predict`.")
        lines = [job, *(chain.content.encode() for chain in chains)]
        if not set((files.read(_JOB) or b"").split()) <= set(lines):
            raise taken
        files.sweep()
        files.write(_JOB, b"\n".join(lines))
        missing = [chain for chain in chains if files.read(f"{_RESULTS}/{chain.source.path.stem}.txt") is None]
        for chain in missing:
            pool.submit(str(chain.source.path), _export_frame, plan, chain, files.location)
        with progress("Forecasting", len(missing)) as advance:
            for path, error in pool.results():
                skipped |= {path: str(error)} if error else {}
                advance(1)
        report = ExportReport(str(files.path / _RESULTS), str(files.path / _ARCHIVE), len(chains), skipped)
        if skipped:  # the server refuses an archive that lacks a frame
            raise SkippedError(skipped, report)
        with replacing(files.path / _ARCHIVE) as partial, zipfile.ZipFile(partial, "w") as archive:
            for key in sorted(key for key in files.walk(_RESULTS) if key.endswith((".txt", ".png"))):
                archive.write(files.path / key, key.removeprefix(f"{_RESULTS}/"))
    return report


def _export_frame(plan: Plan, chain: Chain, out: str) -> None:
    """The text file is written last, so a frame that has one is whole."""
    ((_, _, asked),), files, name = questions(chain, plan.horizons), Folder(Path(out, _RESULTS)), chain.source.path.stem
    found, lines = METHODS[plan.methods[0]](plan.toolkit(), *asked.values()), []
    for number, item in enumerate(found):
        if label_id := _LABEL_IDS.get(class_key(item.name)):
            Image.fromarray(item.mask.full(found.size)).save(picture := io.BytesIO(), "PNG")
            files.write(f"masks/{name}_{number}.png", picture.getvalue())
            lines.append(f"masks/{name}_{number}.png {label_id} {item.score!r}\n")
    files.write(f"{name}.txt", "".join(lines).encode())
