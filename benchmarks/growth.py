"""How the score at mid grows with the minutes of video and with the minutes of training, as a table and a plot."""

import os
import shutil
from pathlib import Path

import numpy as np
import typer
from common import report
from matplotlib.figure import Figure

import f2f
from f2f.storage import layout

RIVALS = {"untrained": "--", "track": ":"}


def part_of(store: Path, share: float, folder: Path) -> tuple[Path, float]:
    """A store of randomly chosen whole clips, and their minutes. A larger share holds a smaller one's clips."""
    opened, part = f2f.FeatureStore.open(store), folder / f"{share}.zarr"
    clips = [opened.record(name) for name in np.random.default_rng(0).permutation(opened.clips).tolist()]
    minutes = np.cumsum([len(clip.frames) * clip.step_seconds / 60 for clip in clips])
    last = int(np.abs(minutes - share * minutes[-1]).argmin())
    if not part.exists():
        shutil.copytree(store, part, copy_function=os.link)
        for clip in clips[last + 1 :]:
            (part / layout.record_key(clip.name)).unlink()
    return part, float(minutes[last])


def main(
    store: Path,
    videos: Path,
    truth: Path,
    work: Path,
    minutes: str = "1,3,12",
    shares: str = "0.12,0.35",
    size: str = "small",
) -> None:
    """Parts of the store get the middle budget. `work` keeps the runs, so it resumes, and gets growth.png."""

    def scores(share: float, budget: float, methods: str = "f2f") -> tuple[float, dict[str, dict]]:
        (part, video_minutes), run = part_of(store, share, work), work / f"{size}-{share}-{budget}"
        f2f.train(part, run, minutes=budget, size=size)
        found = f2f.evaluate(run, videos, methods=methods, horizons="mid", truth=truth, out=run / methods)
        return video_minutes, found.results["mid"]

    budgets = [float(own) for own in minutes.split(",")]
    by_time = {budget: scores(1, budget)[1]["f2f"]["ap50"] for budget in budgets}
    parts = (scores(share, budgets[len(budgets) // 2]) for share in [*map(float, shares.split(",")), 1])
    by_video = {round(length, 1): found["f2f"]["ap50"] for length, found in parts}
    rivals = {name: own["ap50"] for name, own in scores(1, budgets[0], ",".join(RIVALS))[1].items()}
    figure, figures = Figure((8, 3), layout="constrained"), dict(rivals)
    curves = {"minutes of video": by_video, "minutes of training": by_time}
    for axes, (label, curve) in zip(figure.subplots(1, 2, sharey=True), curves.items()):
        axes.plot(list(curve), list(curve.values()), "o-", label="f2f")
        for name, style in RIVALS.items():
            axes.axhline(rivals[name], color="grey", linestyle=style, label=name)
        axes.set(xlabel=label, xscale="log")
        axes.set_xticks(list(curve), [f"{at:g}" for at in curve])
        axes.minorticks_off()
        figures |= {f"f2f with {at:g} {label}": score for at, score in curve.items()}
    figure.axes[0].set_ylabel("AP50 at mid")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(work / "growth.png", dpi=100)
    report(**figures)


if __name__ == "__main__":
    typer.run(main)
