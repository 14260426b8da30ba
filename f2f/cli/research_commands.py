"""The commands for comparing with the papers."""

from typing import Annotated, Literal

from typer import Argument, Option

import f2f
from f2f.cli.commands import app
from f2f.cli.options import Fps, HeadFile, Horizon, Horizons, RunFolder, Split, Truth, Videos, Workers
from f2f.cli.running import AsJson, compute, new_app

baseline_app = new_app("The paper's baselines that learn.")
head_app = new_app("Heads that need no boxes, and whose masks never overlap.")
Cityscapes = Annotated[str, Argument(help="A Cityscapes root, with leftImg8bit_sequence unpacked in it.")]
Seed = Annotated[int, Option(help="For the weights and the order of examples.")]


@baseline_app.command("train", epilog="Example: f2f baseline train h2f videos/ --run run")
def train_baseline(
    kind: Annotated[Literal["h2f", "s2s", "x2x"], Argument(help="Which baseline.")],
    videos: Videos,
    run: Annotated[str, Option(help="The run whose detector it uses, and which keeps its weights.")],
    truth: Truth = None,
    split: Split = "train",
    fps: Fps = None,
    horizons: Horizons = "short,mid",
    steps: Annotated[int, Option(help="Training steps. A fine-tuning that follows takes a quarter as many.")] = 4000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Train a baseline for `evaluate --methods`. Run again, it resumes."""
    compute(
        lambda: f2f.baseline.train(
            kind, videos, run, truth=truth, split=split, fps=fps, horizons=horizons, steps=steps, seed=seed
        ),
        lambda report: "\n".join(f"Trained {path}" for path in report.files),
        as_json,
    )


@head_app.command("train", epilog="Example: f2f head train videos.zarr --kind tree-cut --out head.safetensors")
def train_head(
    store: Annotated[str, Argument(help="A store from `f2f extract`.")],
    kind: Annotated[Literal["tree-cut", "dense-mrf"], Option(help="Which head.")],
    out: Annotated[str, Option(help="The .safetensors file to write.")],
    truth: Truth = None,
    steps: Annotated[int, Option(help="Training steps of its network.")] = 3000,
    seed: Seed = 0,
    loss: Annotated[Literal["coverage", "hamming"], Option(help="Of the tree cut's SVM.")] = "coverage",
    pairwise: Annotated[bool, Option(help="Whether the tree cut has pairwise terms.")] = True,
    as_json: AsJson = False,
) -> None:
    """Train a head for `predict --head` and `evaluate --head`. Run again, it resumes."""
    compute(
        lambda: f2f.head.train(store, kind, out, truth=truth, steps=steps, seed=seed, loss=loss, pairwise=pairwise),
        lambda report: f"The head is in {report.head}. It learned from {report.frames} frames of {report.truth}.",
        as_json,
    )


@app.command(epilog="Example: f2f export run cityscapes/ --out submission")
def export(
    run: RunFolder,
    cityscapes: Cityscapes,
    out: Annotated[str, Option(help="The folder for results/ and submission.zip.")],
    method: Annotated[str, Option(help="Any method of `evaluate`.")] = "f2f",
    horizon: Horizon = "mid",
    split: Split = "test",
    head: HeadFile = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Write forecasts for Cityscapes' test server. Run again, it resumes."""
    compute(
        lambda: f2f.export(
            run, cityscapes, out, method=method, horizon=horizon, split=split, head=head, workers=workers
        ),
        lambda report: f"Forecast {report.frames} frames into {report.results}\nFor the server: {report.archive}",
        as_json,
    )


@app.command(epilog="Example: f2f reproduce cityscapes/ --detector model_final_af9cf5.pkl")
def reproduce(
    cityscapes: Cityscapes,
    out: Annotated[str, Option(help="The folder to work in.")] = "out/reproduce",
    detector: Annotated[
        str, Option(metavar="coco|coco-v2|small|FILE", help="It is fine-tuned unless it has Cityscapes' classes.")
    ] = "coco",
    model: Annotated[Literal["paper", "motion"], Option(help="The forecaster.")] = "paper",
    minutes: Annotated[float | None, Option(help="For the forecaster. [default: the model's full training]")] = None,
    steps: Annotated[int, Option(help="For the detector, and for each baseline that learns.")] = 24000,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Run the paper's experiments, and set its figures beside the results. Run again, it resumes."""
    compute(
        lambda: f2f.reproduce(
            cityscapes, out, detector=detector, model=model, minutes=minutes, steps=steps, workers=workers
        ),
        lambda report: report,
        as_json,
    )
