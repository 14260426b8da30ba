"""Scores from matches, and how they are shown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from f2f.pipeline.detector.scoring import Matches, average_precision

DETECTOR_TRUTH = "the detector's own masks on the real future frames (model-labelled)"


@dataclass
class EvaluationReport:
    truth: str
    results: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """`results[horizon][method]` holds `ap50` and `ap`, from 0 to 100, and `classes` with the same for each."""
    horizons: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`steps`, `seconds` (least and most over the clips), `windows` and `objects`."""
    clips: list[str] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)
    classes_the_detector_lacks: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def __rich__(self) -> Group:
        table = Table("method", box=box.SIMPLE_HEAD, show_edge=False)
        notes = [f"Truth: {self.truth}."]
        for name, horizon in self.horizons.items():
            table.add_column(f"{name} AP50", justify="right")
            table.add_column(f"{name} AP", justify="right")
            seconds = " to ".join(dict.fromkeys(f"{value:.2f}" for value in horizon["seconds"] or ()))
            ahead = f"{seconds} s" if seconds else f"{horizon['steps']} steps"
            notes.append(f"{name}: {ahead} ahead, {horizon['windows']} windows, {horizon['objects']} objects.")
        for method in next(iter(self.results.values())):
            values = (methods[method][key] for methods in self.results.values() for key in ("ap50", "ap"))
            table.add_row(method, *("-" if value is None else f"{value:.1f}" for value in values))
        if self.trained_on:
            notes.append(f"The run was trained on {', '.join(self.trained_on)}, so these scores flatter it.")
        if self.classes_the_detector_lacks:
            notes.append(f"The detector has no class {', '.join(self.classes_the_detector_lacks)}; each scores 0.")
        return Group(table, Text("\n".join(notes)))


def scores(windows: Sequence[Mapping[str, Matches]]) -> dict[str, Any]:
    """The mean over the classes that have true objects. With none, the scores are None."""
    curves = {name: average_precision([window[name] for window in windows]) for name in windows[0]}
    present = {name: curve for name, curve in curves.items() if curve is not None}
    if not present:
        return {"ap50": None, "ap": None, "classes": {}}
    classes = {name: _summary(curve) for name, curve in present.items()}
    return _summary(np.mean(list(present.values()), axis=0)) | {"classes": classes}


def _summary(curve: np.ndarray) -> dict[str, Any]:
    return {"ap50": round(float(curve[0]), 3), "ap": round(float(curve.mean()), 3)}
