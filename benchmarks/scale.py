"""Time and memory at ten times the size: a longer video, a larger store, and a store of 30,000 clips."""

import shutil
import tempfile
import time
from pathlib import Path

import typer
from common import f2f_command, frames_of, report

import f2f
from f2f.core.records import to_json
from f2f.inference.drawing import video_writer
from f2f.storage import layout
from f2f.synthetic.dataset import write_video

SMALL_STORE = Path(__file__).parents[1] / "tests/fixtures/store-v1"
CLIPS = 30_000


def main(seconds: float = 40) -> None:
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_video(folder / "drive.mp4", (128, 256), 8)
        for times in (1, 10):
            video, store = folder / f"{times}.mp4", folder / f"{times}.zarr"
            _loop(folder / "drive.mp4", video, round(times * seconds / 8))
            extracted = f2f_command("extract", video, "--store", store, "--like", SMALL_STORE)
            trained = f2f_command("train", store, "--run", folder / f"run{times}", "--steps", 40)
            figures |= {
                f"{times}x frames": extracted["frames"],
                f"{times}x extract seconds": extracted["wall_seconds"],
                f"{times}x extract peak_mb": extracted["peak_mb"],
                f"{times}x train seconds": trained["wall_seconds"],
                f"{times}x train peak_mb": trained["peak_mb"],
            }
        many = shutil.copytree(SMALL_STORE, folder / "many")
        record = f2f.FeatureStore.open(many).record("street")
        for number in range(CLIPS - 1):
            copy = record.model_copy(update={"name": f"clip{number}"})
            (many / layout.record_key(copy.name)).write_bytes(to_json(copy.sealed()))
        started = time.perf_counter()
        opened = f2f.FeatureStore.open(many)
        opened.read(opened.clips[-1], 0, 2)
        figures[f"open {len(opened.clips)} clips and read one, seconds"] = time.perf_counter() - started
    report(**figures)


def _loop(source: Path, out: Path, times: int) -> None:
    frames = [frame for _, frame in frames_of(source, 1)]
    with video_writer(out, 17) as add:
        for frame in frames * times:
            add(frame)


if __name__ == "__main__":
    typer.run(main)
