"""Training from the store against computing features on the fly, and two one-core workers against one."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from common import frames_of, report

import f2f
from f2f.core import hardware
from f2f.core.allocator import keep_freed_memory
from f2f.pipeline.detectors.loading import stored_detector
from f2f.trainer.level_model import Batch
from f2f.trainer.logger import entries
from f2f.trainer.objective import make_optimiser, rollout_loss
from f2f.trainer.run import Run

LEVEL = 2


def median(run: Run, level: int, key: str) -> float:
    return statistics.median(line[key] for line in entries(run, level))


def trained(store: Path, folder: Path, *options: object, cores: int) -> Run:
    """Single steps only, so that every sample costs the same."""
    folder.with_suffix(".toml").write_text("finetune_share = 0\np5_start = false")
    command = ["-m", "f2f", "train", store, "--run", folder, "--config", folder.with_suffix(".toml"), *options]
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    process = subprocess.Popen(
        [sys.executable, *map(str, command)], preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    while process.poll() is None:  # a trainer has no cache of its own; this takes the system's away too
        for shard in store.glob("clips/*/*/c.*"):
            with shard.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(1)
    assert process.returncode == 0
    return Run.open(folder)


def on_the_fly(run: Run, video: Path, *, whole_frames: bool, steps: int) -> float:
    """Samples a second with the same model and crop size. The frames are already decoded, and the backbone is ours.

    The paper ran the backbone on whole frames. Running it on the crop's pixels alone is cheaper, but gives other
    features, as most of the network's context is cut away.
    """
    header, own = run.header, run.record.settings.level(LEVEL)
    backbone = stored_detector(header).backbone(hardware.fast_dtype(), header.basis)
    (model := run.new_model(LEVEL)).prepare_training()
    optimiser, frames = make_optimiser(model, own), [frame for _, frame in frames_of(video, 3)]
    pixels, cells = None if whole_frames else own.crop_pixels, own.crop_pixels >> LEVEL
    random, started = np.random.default_rng(0), time.perf_counter()
    for starts in random.integers(len(frames) - 4, size=(steps, own.batch)):
        codes = [
            torch.cat(
                [
                    backbone(frames[at + age][:pixels, :pixels], header.manifest.calibration.model_codes)[LEVEL]
                    for at in starts
                ]
            )
            for age in range(5)
        ]
        crops = torch.stack(codes)[..., :cells, :cells]
        optimiser.zero_grad()
        rollout_loss(model, Batch(crops, torch.zeros_like(crops[:, :, :1])), own.object_weight).backward()
        optimiser.step()
    return steps * own.batch / (time.perf_counter() - started)


def main(store: Path, video: Path, minutes: float = 0.6) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        one = trained(store, Path(name, "one"), "--levels", "p2,p3", "--workers", 1, "--minutes", minutes, cores=1)
        two = trained(store, Path(name, "two"), "--levels", "p2,p3", "--workers", 2, "--minutes", minutes, cores=2)
        alone, together = ([median(run, level, "samples_per_second") for level in (2, 3)] for run in (one, two))
        whole, cropped = (on_the_fly(one, video, whole_frames=whole, steps=4) for whole in (True, False))
        report(
            p2_samples_a_second_on_one_core=alone[0],
            on_the_fly_whole_frames=whole,
            times_faster_than_whole_frames=alone[0] / whole,
            on_the_fly_cropped_pixels=cropped,
            times_faster_than_cropped_pixels=alone[0] / cropped,
            two_workers_against_one=sum(both / single for both, single in zip(together, alone)),
            percent_waiting_for_data=100 * max(median(run, level, "waiting") for run in (one, two) for level in (2, 3)),
            store_megabytes=f2f.store.info(store).bytes / 1e6,
        )


if __name__ == "__main__":
    typer.run(main)
