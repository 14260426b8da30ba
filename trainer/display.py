"""The live table of the levels, and the loss plot. Both are drawn from the logs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.live import Live
from rich.table import Table

from f2f.core.console import LOG_SECONDS, console, duration
from f2f.core.files import replacing
from f2f.trainer.logger import entries
from f2f.trainer.run import Run

PLOT = "loss.png"
_COLUMNS = {
    "step": ("step", "{:,}".format),
    "loss": ("loss", "{:.3g}".format),
    "best": ("error / copy's", "{:.3f}".format),
    "samples_per_second": ("samples/s", "{:.1f}".format),
    "waiting": ("waiting", "{:.0%}".format),
    "seconds_left": ("time left", duration),
}


def table(run: Run, levels: Sequence[int]) -> Table:
    view = Table("level", box=box.SIMPLE_HEAD, show_edge=False)
    for title, _ in _COLUMNS.values():
        view.add_column(title, justify="right")
    for level in levels:
        last = (entries(run, level, tail=True) or [{}])[-1]
        view.add_row(f"P{level}", *(show(last[key]) if key in last else "-" for key, (_, show) in _COLUMNS.items()))
    return view


@contextmanager
def watching(run: Run, levels: Sequence[int]) -> Iterator[None]:
    """Keep the table up to date on a terminal; elsewhere, print it now and then."""
    done = threading.Event()

    def log() -> None:
        while not console.is_terminal and not done.wait(LOG_SECONDS):
            console.print(table(run, levels))

    threading.Thread(target=log, daemon=True).start()
    try:
        with Live(console=console, get_renderable=lambda: table(run, levels), refresh_per_second=1, transient=True):
            yield
    finally:
        done.set()


def plot(run: Run) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    losses, errors = figure.subplots(1, 2)
    for level in run.shape.levels:
        lines = entries(run, level)
        for axes, key in ((losses, "loss"), (errors, "validation")):
            points = [line for line in lines if key in line]
            axes.plot(
                [line["step"] for line in points], [line[key] for line in points], ".-", ms=3, lw=1, label=f"P{level}"
            )
    losses.set(title="Training loss, a time step", xlabel="step", yscale="log")
    errors.set(title="Validation error, relative to copying the last frame", xlabel="step")
    errors.axhline(1, color="grey", lw=1, ls="--")
    errors.legend()
    with replacing(run.files.path / PLOT) as partial:
        figure.savefig(partial, format="png", dpi=110)
