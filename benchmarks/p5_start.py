"""What starting the finer levels from P5's weights gains, at the same number of steps."""

import statistics
import tempfile
from pathlib import Path

import typer
from common import f2f_command, report


def main(store: Path, steps: int = 200, seeds: int = 2) -> None:
    errors = {}
    for start in ("--p5-start", "--no-p5-start"):
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as run:
                levels = f2f_command("train", store, "--run", run, "--steps", steps, "--seed", seed, start)["levels"]
            for name in ("p2", "p3", "p4"):
                errors.setdefault(f"{name} {start}", []).append(round(levels[name]["validation_error"], 3))
    report(**{name: f"{statistics.mean(values):.3f} {values}" for name, values in sorted(errors.items())})


if __name__ == "__main__":
    typer.run(main)
