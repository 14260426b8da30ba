"""Every command through the CLI and through Python, on a usual, a ten times longer and a 1024x2048 drawn video.

The CLI's time includes start-up. Python's is that of the call, in a new process that has imported it. Memory is the
peak of all processes. The plain alternative is torchvision's own model on the same frames, where there is one.
"""

import importlib
import json
import pkgutil
import sys
import tempfile
import time
from functools import reduce
from pathlib import Path

import torch
import typer
from common import FIXTURE_RUN, f2f_command, frames_of, measured, report, stock_input

import f2f
from f2f.pipeline.detectors.loading import stored_detector
from f2f.synthetic.dataset import World, write_video, write_world
from f2f.trainer.run import Run

INPUTS = {"usual": ((128, 256), 4), "10x long": ((128, 256), 40), "1024x2048": ((1024, 2048), 1.3)}
app = typer.Typer()


@app.command(hidden=True)
def call(name: str, arguments: str) -> None:
    for module in pkgutil.walk_packages(f2f.__path__, "f2f."):  # a command imports what it needs when it is called
        if module.name != "f2f.__main__":
            importlib.import_module(module.name)
    function, (positional, options) = reduce(getattr, name.split(), f2f), json.loads(arguments)
    started = time.perf_counter()
    function(*positional, **options)
    print(json.dumps({"call_seconds": time.perf_counter() - started}))


@app.command(hidden=True)
def plain(name: str, video: Path, run: Path, out: Path) -> None:
    model, started = stored_detector(Run.open(run).header).weights.model(), time.perf_counter()
    with torch.no_grad():
        for index, frame in frames_of(video, 3):
            inputs = stock_input(model, frame)
            if name == "extract":
                torch.save(model.backbone(model.transform(inputs)[0].tensors), out / f"{index}.pt")
            else:
                model(inputs)
    print(json.dumps({"call_seconds": time.perf_counter() - started}))


def commands(video: Path, world: Path, run: Path, out: Path) -> dict[str, tuple[list, dict]]:
    store, own = out / "store", out / "run"
    return {
        "extract": ([video], {"store": store, "like": run / "store"}),
        "store info": ([store], {}),
        "store verify": ([store], {}),
        "train": ([store], {"run": own, "steps": 10}),
        "predict": ([run, video], {"out": out / "forecast"}),
        "evaluate": ([run, video], {"methods": "f2f,shift", "out": out / "scores"}),
        "head train": ([store], {"kind": "dense-mrf", "out": out / "head.safetensors", "steps": 10}),
        "baseline train": (["s2s", video], {"run": own, "steps": 4}),
        "finetune": ([world], {"out": out / "detector.safetensors", "detector": "small", "steps": 2}),
        "export": ([run, world], {"out": out / "export", "split": "val"}),
    }


@app.command()
def main(run: Path = FIXTURE_RUN, only: str = "") -> None:
    """`only` names some of the inputs."""
    figures = {}
    for title, (size, length) in INPUTS.items():
        if only and title not in only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            video, world = Path(folder, "street.mp4"), Path(folder, "world")
            write_video(video, size, length)
            write_world(world, World(size, 0, round(length / 2), round(length)))
            for interface in ("cli", "python"):
                for name, (positional, options) in commands(video, world, run, Path(folder, interface)).items():
                    if interface == "cli":
                        flags = [part for key, value in options.items() for part in (f"--{key}", value)]
                        result = f2f_command(*name.split(), *positional, *flags)
                    else:
                        result = measured(__file__, "call", name, json.dumps([positional, options], default=str))
                    figures.setdefault(f"{title}: {name}", []).append(_cell(interface, result))
            for name in ("extract", "predict"):
                figures[f"{title}: {name}"].append(
                    _cell("plain", measured(__file__, "plain", name, video, run, folder))
                )
            again = f2f_command("extract", video, "--store", Path(folder, "cli/store"))
            figures[f"{title}: extract, nothing to do"] = [_cell("cli", again)]
    figures["--help"] = [
        _cell(
            "cli",
            measured(
                "-c",
                "import subprocess, sys; subprocess.check_output(sys.argv[1:]); print({})",
                Path(sys.executable).with_name("f2f"),
                "--help",
            ),
        )
    ]
    report(**{name: "   ".join(cells) for name, cells in figures.items()})


def _cell(interface: str, result: dict) -> str:
    return f"{interface} {result.get('call_seconds', result['wall_seconds']):6.2f} s {result['peak_mb']:5.0f} MB"


if __name__ == "__main__":
    app()
