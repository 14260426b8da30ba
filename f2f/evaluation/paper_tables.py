"""The figures of Luc, Couprie, LeCun and Verbeek (2018) on Cityscapes' validation set, by our names for the methods."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from f2f.evaluation.page import Table, render
from f2f.evaluation.report import EvaluationReport, shown


class Published(NamedTuple):
    title: str
    horizons: Sequence[str]
    metrics: Sequence[str]
    rows: Mapping[str, Sequence[float | None]]
    """By method: each horizon's metrics in turn. None where the paper gives no figure."""


TABLES = (
    Published(
        "Table 1: the pyramid's levels",
        ["short"],
        ["IoU", "AP50"],
        {
            "f2f-p5": (15.5, 2.2),
            "f2f-p4-p5": (38.5, 10.2),
            "f2f-p3-p5": (54.7, 24.8),
            "f2f-single": (60.7, 40.2),
            "f2f-shared": (38.7, 16.7),
            "f2f": (61.2, 39.9),
        },
    ),
    Published(
        "Table 2: instance segmentation",
        ["short", "mid"],
        ["AP50", "AP"],
        {
            "oracle": (65.8, 37.3, 65.8, 37.3),
            "copy": (24.1, 10.1, 6.6, 1.8),
            "shift": (37.0, 16.0, 9.7, 2.9),
            "warp": (36.8, 16.5, 11.1, 4.1),
            "h2f": (25.5, 11.8, 14.2, 5.1),
            "f2f-single": (40.2, 19.0, 17.5, 6.2),
            "f2f": (39.9, 19.4, 19.4, 7.7),
        },
    ),
    Published(
        "Table 3: semantic segmentation",
        ["short", "mid"],
        ["IoU", "RI", "VoI", "GCE"],
        {
            "oracle": (73.3, 94.0, 20.8, 2.3, 73.3, 94.0, 20.8, 2.3),
            "copy": (45.7, 92.2, 29.0, 3.5, 29.1, 90.6, 33.8, 4.2),
            "shift": (56.7, 92.9, 25.5, 2.9, 36.7, 91.1, 30.5, 3.3),
            "warp": (58.8, 93.1, 25.2, 3.0, 41.4, 91.5, 31.0, 3.8),
            "h2f": (46.2, 92.5, 27.3, 3.2, 30.5, 91.2, 31.9, 3.7),
            "s2s": (55.4, 92.8, 25.8, 2.9, 42.4, 91.8, 29.7, 3.4),
            "f2f": (61.2, 93.1, 24.8, 2.8, 41.2, 91.9, 28.8, 3.1),
        },
    ),
    Published(
        "Table 5: the post-processing of Warp",
        ["mid"],
        ["AP50", "AP", "IoU"],
        {"warp-raw": (5.7, 1.6, 32.2), "warp-closed": (10.9, 4.0, 40.6), "warp": (11.1, 4.1, 41.4)},
    ),
    Published(
        "Appendix C: more baselines",
        ["short"],
        ["AP50", "AP", "IoU"],
        {"x2x": (6.9, 3.6, None), "x2x-tuned": (19.2, 8.6, None), "nearest": (0.3, None, 7.9)},
    ),
    Published(
        "Section 4.5: the long term", ["long"], ["AP"], {"copy": (0.5,), "shift": (0.5,), "warp": (0.5,), "f2f": (0.7,)}
    ),
)

TEST_SET = Published(
    "Table 4: the test set",
    ["mid"],
    ["AP50", "AP"],
    {"oracle": (58.1, 31.9), "warp": (11.8, 4.3), "h2f": (12.2, 4.6), "f2f": (17.5, 6.7)},
)
_BESIDE = "Beside each figure, in brackets, is the paper's on Cityscapes."


def tables_page(scores: EvaluationReport, results: Mapping[str, Any], test_note: str) -> bytes:
    """The paper's tables as HTML, with `results` beside its figures."""
    tables = [_beside(table, results) for table in TABLES]
    note = f"Only Cityscapes' server can score the test set. {test_note}"
    tables.insert(3, _beside(TEST_SET, {})._replace(note=note))
    return render("The paper's experiments", scores, tables, {})


def _beside(table: Published, results: Mapping[str, Any]) -> Table:
    columns = list(product(table.horizons, table.metrics))
    rows = {
        method: [
            (shown(results[horizon][method][metric.lower()] if horizon in results else None), f"({shown(theirs)})")
            for (horizon, metric), theirs in zip(columns, figures, strict=True)
        ]
        for method, figures in table.rows.items()
    }
    note = (
        _BESIDE
        if table.horizons[0] in results
        else "No sequence has the 36 frames before its annotated one that this takes."
    )
    return Table(table.title, note, dict.fromkeys(table.horizons, table.metrics), rows)
