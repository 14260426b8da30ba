"""`f2f extract` against a plain torchvision loop with `torch.save`, on the same frames."""

import shutil
import tempfile
import time
from pathlib import Path

import torch
import typer
from common import f2f_command, frames_of, report, stock_input, stock_model


@torch.no_grad()
def plain_loop(videos: Path, detector: Path, step: int, out: Path) -> int:
    model, count = stock_model(detector), 0
    for video in sorted(videos.glob("*.mp4")):
        for index, frame in frames_of(video, step):
            images, _ = model.transform(stock_input(model, frame))
            pyramid = model.backbone(images.tensors)
            torch.save({name: pyramid[name].cpu() for name in "0123"}, out / f"{video.stem}-{index}.pt")
            count += 1
    return count


def main(videos: Path, detector: Path, frame_step: int = 3, keep: Path | None = None) -> None:
    """`keep` is a new folder to leave the store in."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        frames = plain_loop(videos, detector, frame_step, Path(folder))
        plain = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        ours = f2f_command("extract", videos, "--store", folder, "--detector", detector, "--frame-step", frame_step)
        again = f2f_command("extract", videos, "--store", folder)
        about = f2f_command("store", "info", folder)
        if keep:
            shutil.copytree(folder, keep)
    assert ours["frames"] == frames
    seconds = ours["wall_seconds"] - ours["calibration_seconds"]
    report(
        frames=frames,
        plain_loop_seconds=plain,
        f2f_seconds_with_start_up=seconds,
        times_faster=plain / seconds,
        calibration_seconds=ours["calibration_seconds"],
        peak_mb=ours["peak_mb"],
        times_smaller_than_float32=about["ratio"],
        recorded_agreement=about["agreement"],
        nothing_to_do_seconds=again["wall_seconds"],
        store_info_seconds=about["wall_seconds"],
    )


if __name__ == "__main__":
    typer.run(main)
