"""The result of an evaluation, and how a terminal shows it."""

from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

DETECTOR_TRUTH = "the detector's own masks on the real future frames (model-labelled)"


@dataclass
class EvaluationReport:
    truth: str
    run: str = ""
    run_weights: str = ""
    """A hash of the weights that the run had."""
    results: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """`results[horizon][method]` holds `ap50`, `ap` and the other metrics, from 0 to 100."""
    horizons: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`steps`, `seconds` (least and most over the clips), `windows`, `windows_across_cuts` and `objects`."""
    clips: list[str] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)
    classes_the_detector_lacks: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """By path, what was unusual in a clip or the labels, and the files that a folder holds beside its clips."""
    truth_has_masks: bool = True
    page: str | None = None

    @property
    def headline(self) -> dict[str, str]:
        """The main scores' titles, by key."""
        masks = {"ap50": "AP50", "ap": "AP", "iou": "IoU"}
        tracked = any(scores["idf1"] is not None for own in self.results.values() for scores in own.values())
        columns = masks if self.truth_has_masks else {"box_ap50": "Box AP50", "box_ap": "Box AP"}
        return columns | ({"idf1": "IDF1"} if tracked else {})

    @property
    def methods(self) -> list[str]:
        return list(next(iter(self.results.values())))

    def remarks(self) -> list[str]:
        notes = [f"Run: {self.run}, with weights {self.run_weights}.", f"Truth: {self.truth}."]
        for name, horizon in self.horizons.items():
            seconds = " to ".join(dict.fromkeys(f"{value:.2f}" for value in horizon["seconds"] or ()))
            ahead = f"{seconds} s" if seconds else f"{horizon['steps']} steps"
            notes.append(f"{name}: {ahead} ahead, {horizon['windows']} windows, {horizon['objects']} objects.")
            if left_out := horizon["windows_across_cuts"]:
                notes[-1] += f" {left_out} windows that span a scene cut are left out."
        if self.trained_on:
            notes.append(f"The run was trained on {', '.join(self.trained_on)}, so these scores flatter it.")
        if self.classes_the_detector_lacks:
            lacking = ", ".join(self.classes_the_detector_lacks)
            notes.append(f"The detector has no class {lacking}; each scores 0. --class-map gives one another name.")
        return notes

    def __rich__(self) -> Group:
        table, columns = Table("method", box=box.SIMPLE_HEAD, show_edge=False), self.headline
        for name in self.horizons:
            for title in columns.values():
                table.add_column(f"{name}\n{title}", justify="right")
        for method in self.methods:
            table.add_row(
                method, *(shown(methods[method][key]) for methods in self.results.values() for key in columns)
            )
        page = [Text(f"Report: {self.page}", overflow="ignore", no_wrap=True)] if self.page else []
        return Group(table, Text("\n".join(self.remarks())), *page)


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
