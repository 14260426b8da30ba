"""The main commands."""

from typing import Annotated, Literal

from typer import Argument, Option

import f2f
from f2f.cli.options import (
    Fps,
    HeadFile,
    Horizon,
    Horizons,
    InputSize,
    Overwrite,
    RayAddress,
    RunFolder,
    Split,
    Truth,
    Videos,
    Workers,
)
from f2f.cli.running import AsJson, compute, new_app

app = new_app("Forecast the instance masks of video frames that have not happened yet. Try `f2f demo` first.")


@app.command(epilog="Example: f2f extract videos/ --store videos.zarr")
def extract(
    videos: Videos,
    store: Annotated[str, Option(help="A folder or an s3:// URL. Options left out follow an existing store.")],
    detector: Annotated[
        str | None, Option(metavar="coco|coco-v2|FILE", help="A .pth, .safetensors or .pkl file. [default: coco]")
    ] = None,
    codec: Annotated[Literal["auto", "float16"] | None, Option(help="[default: auto]")] = None,
    quality: Annotated[
        Literal["small", "standard", "high"] | None, Option(help="Size against fidelity. [default: standard]")
    ] = None,
    split: Split = "train",
    step_seconds: Annotated[float | None, Option(help="Time between stored frames. [default: 0.17]")] = None,
    frame_step: Annotated[int | None, Option(help="Store every Nth frame instead.")] = None,
    fps: Fps = None,
    max_size: Annotated[int | None, Option(help="Shrink frames with a longer side. [default: 2048]")] = None,
    input_size: InputSize = None,
    like: Annotated[str | None, Option(metavar="STORE", help="Reuse that store's detector, basis and options.")] = None,
    verify: Annotated[bool, Option(help="Check the stored clips' bytes, and repair the damaged.")] = True,
    workers: Workers = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Store the feature pyramids of videos. Run again, it does only what is missing."""
    compute(
        lambda: f2f.extract(
            videos,
            store,
            detector=detector,
            codec=codec,
            quality=quality,
            split=split,
            step_seconds=step_seconds,
            frame_step=frame_step,
            fps=fps,
            max_size=max_size,
            input_size=input_size,
            like=like,
            verify=verify,
            workers=workers,
            ray_address=ray_address,
        ),
        lambda report: (
            f"Extracted {report.frames} frames of {len(report.extracted)} clips into {report.store} "
            f"in {report.seconds:.0f} s; {len(report.unchanged)} clips were already there."
        ),
        as_json,
    )


@app.command(epilog="Example: f2f train videos.zarr --run run --minutes 10")
def train(
    store: Annotated[str, Argument(help="A store from `f2f extract`.")],
    run: Annotated[str, Option(help="The folder for weights, checkpoints and logs.")],
    model: Annotated[Literal["motion", "paper"] | None, Option(help="[default: motion]")] = None,
    minutes: Annotated[float | None, Option(help="Wall-clock budget, all levels and resumptions together.")] = None,
    steps: Annotated[int | None, Option(help="Steps for each level.")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[
        str | None, Option(metavar="cityscapes|FILE", help="Settings in TOML; flags override them.")
    ] = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start all levels from an earlier run.")] = None,
    levels: Annotated[str, Option(help="The levels to train.")] = "p2,p3,p4,p5",
    retrain: Annotated[bool, Option("--retrain", help="Begin those levels again.")] = False,
    p5_start: Annotated[
        bool | None, Option("--p5-start/--no-p5-start", help="Start the finer levels from P5. [default: on]")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Levels that train at once; 1 works without Ray. [default: all]")
    ] = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Train a forecaster for each level. Without a budget, until validation stops improving. Run again, it resumes."""
    compute(
        lambda: f2f.train(
            store,
            run,
            model=model,
            minutes=minutes,
            steps=steps,
            seed=seed,
            config=config,
            init=init,
            levels=levels,
            retrain=retrain,
            p5_start=p5_start,
            workers=workers,
            ray_address=ray_address,
        ),
        lambda report: f"The run is in {report.run}, after {report.seconds / 60:.1f} minutes of training.",
        as_json,
    )


@app.command(epilog="Example: f2f predict run street.mp4 --out forecast --horizon mid")
def predict(
    run: RunFolder,
    video: Annotated[str, Argument(help="A video file or a folder of numbered frames.")],
    out: Annotated[str, Option(help="The folder for forecast.json and forecast.mp4.")],
    horizon: Horizon = "mid",
    head: HeadFile = None,
    fps: Fps = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write future masks as COCO JSON, and a video of them over the frames that then came."""
    compute(
        lambda: f2f.predict(run, video, out, horizon=horizon, head=head, fps=fps, overwrite=overwrite),
        lambda report: (
            f"Forecast {report.frames} frames"
            + (f", {report.horizon_seconds:.2f} s ahead" if report.horizon_seconds else "")
            + f", {report.frames_past_end} of them past the end."
            + (f" {report.frames_across_cuts} more lie across scene cuts." if report.frames_across_cuts else "")
            + f"\nMasks: {report.masks}\nVideo: {report.video}"
        ),
        as_json,
    )


@app.command(epilog="Example: f2f evaluate run held-out/ --methods f2f,copy")
def evaluate(
    run: RunFolder,
    videos: Videos,
    methods: Annotated[
        str, Option(help="Some of f2f, oracle, copy, shift, warp, nearest, h2f, s2s, x2x, and their variants.")
    ] = "f2f,copy",
    horizons: Horizons = "short,mid",
    truth: Truth = None,
    class_map: Annotated[
        str | None, Option(metavar="LABEL=CLASS,...", help="The detector's names for the labels' classes.")
    ] = None,
    split: Split = "val",
    fps: Fps = None,
    head: HeadFile = None,
    out: Annotated[str | None, Option(help="A folder for report.html and scores.json. With it, it resumes.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Score forecasts against the frames that then came."""
    compute(
        lambda: f2f.evaluate(
            run,
            videos,
            methods=methods,
            horizons=horizons,
            truth=truth,
            class_map=class_map,
            fps=fps,
            split=split,
            head=head,
            out=out,
            overwrite=overwrite,
            workers=workers,
            ray_address=ray_address,
        ),
        lambda report: report,
        as_json,
    )


@app.command(epilog="Example: f2f finetune cityscapes/ --out detector.safetensors")
def finetune(
    labelled: Annotated[str, Argument(help="A COCO JSON file, or a folder in Cityscapes' layout.")],
    out: Annotated[str, Option(help="The .safetensors file to write.")],
    detector: Annotated[
        str, Option(metavar="coco|coco-v2|small|medium|FILE", help="Where to start; small and medium are untrained.")
    ] = "coco",
    images: Annotated[str | None, Option(help="The folder of a COCO file's images. [default: its own]")] = None,
    input_size: InputSize = None,
    steps: Annotated[int, Option(help="Training steps.")] = 6000,
    seed: Annotated[int, Option(help="For the weights and the order of images.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train a Mask R-CNN on the classes of labelled images. Run again, it resumes."""
    compute(
        lambda: f2f.finetune(
            labelled, out, detector=detector, images=images, input_size=input_size, steps=steps, seed=seed
        ),
        lambda report: f"The detector is in {report.detector}, after {report.steps} steps on {report.images} images.",
        as_json,
    )


@app.command(epilog="Example: f2f demo --out demo")
def demo(
    out: Annotated[str | None, Option(help="The folder to work in. [default: out/demo-PRESET]")] = None,
    preset: Annotated[
        Literal["small", "large", "classes"], Option(help="small takes under five minutes, the others about ten.")
    ] = "small",
    as_json: AsJson = False,
) -> None:
    """Draw a street world, then train a detector, extract, train, evaluate and predict on it, all offline."""
    compute(lambda: f2f.demo(out, preset=preset), lambda report: report, as_json)
