"""The paper's baselines that learn."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Option

from f2f.commands.options import Fps, Horizons, Seed, Split, TruthFile, Videos
from f2f.core.errors import F2FError, SkippedError
from f2f.core.files import PathLike
from f2f.core.options import listed


@dataclass
class BaselineReport:
    files: dict[str, int]
    """By weights file, the step that its training resumed from."""
    skipped: dict[str, str]

    def __str__(self) -> str:
        return "\n".join(f"Trained {path}" for path in self.files)


def train(
    kind: Annotated[Literal["h2f", "s2s", "x2x"], Argument(help="Which baseline.")],
    videos: Videos,
    run: Annotated[PathLike, Option(help="The run whose detector it uses, and which keeps its weights.")],
    *,
    truth: TruthFile = None,
    split: Split = "train",
    fps: Fps = None,
    horizons: Horizons = "short,mid",
    steps: Annotated[int, Option(help="Training steps. A fine-tuning that follows takes a quarter as many.")] = 4000,
    seed: Seed = 0,
) -> BaselineReport:
    """Train a baseline for `evaluate --methods`. Run again, it resumes.

    Example: f2f baseline train h2f videos/ --run run
    """
    from f2f.core.pool import Pool
    from f2f.evaluation.baselines.training import KINDS, train_baseline
    from f2f.inference.forecaster import horizon_steps
    from f2f.labels.formats import open_labels, require_masks
    from f2f.labels.targets import find_sequences
    from f2f.trainer.run import Run

    if kind not in KINDS:
        raise F2FError(f"There is no baseline {kind!r} to train. Those that learn are {', '.join(KINDS)}.")
    trained, ahead = Run.open(run), {name: horizon_steps(name) for name in listed(horizons)}
    labels, skipped = open_labels(truth) if truth else None, dict[str, str]()
    with Pool(1) as pool:
        sequences = find_sequences(pool, videos, split, trained.sampling, labels, (1, *ahead.values()), skipped, fps)
    require_masks(labels)
    report = BaselineReport(train_baseline(kind, trained, sequences, ahead, steps, seed), skipped)
    if skipped:
        raise SkippedError(skipped, report)
    return report
