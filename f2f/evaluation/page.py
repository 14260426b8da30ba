"""The report as one HTML file that loads nothing from elsewhere."""

import base64
import heapq
import io
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from f2f.core.instances import Instances
from f2f.core.matching import THRESHOLDS
from f2f.evaluation.parts import Parts
from f2f.evaluation.report import EvaluationReport, shown
from f2f.evaluation.worker import missed, subject
from f2f.inference.drawing import outlined, tinted
from f2f.labels.targets import FrameSequence
from f2f.pipeline.sources.sizes import resized, shrunk

_EXAMPLES, _WORST, _PICTURE_SIDE = 2, 3, 640
_SEMANTIC = {"iou": "IoU", "ri": "RI", "voi": "VoI", "gce": "GCE"}
_COVERAGE = ("MWCov", "MUCov", "AvgPr", "AvgRe", "AvgFP", "AvgFN", "InsPr", "InsRe", "InsF1")
_FAMILIES = ("f2f", "warp", "shift", "h2f", "x2x", "s2s", "nearest", "copy", "oracle")
_FAMILY_COLOURS = ("#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#999999", "#000000")


class Table(NamedTuple):
    title: str
    note: str
    groups: Mapping[str, Sequence[str]]
    """The columns' titles, under their groups'."""
    rows: Mapping[str, Sequence[tuple[str, str]]]
    """By row's title: each cell's figure, and a smaller text beside it."""


def report_page(report: EvaluationReport, parts: Parts) -> bytes:
    horizon, methods = max(report.horizons, key=lambda name: report.horizons[name]["steps"]), report.methods
    total = sum(case["objects"] > 0 for _, case in parts.cases(horizon, "example"))
    with_objects = (pair for pair in parts.cases(horizon, "example") if pair[1]["objects"])
    examples = islice(islice(with_objects, 0, None, max(total // _EXAMPLES, 1)), _EXAMPLES)
    worst = heapq.nlargest(_WORST, parts.cases(horizon, "worst"), key=lambda pair: missed(pair[1], methods))
    galleries = {
        f"Side by side, {horizon} horizon": [_case(*pair, methods) for pair in examples],
        f"Where {subject(methods)} misses most, {horizon} horizon": [_case(*pair, methods) for pair in worst],
    }
    return render("Forecast evaluation", report, _tables(report), galleries)


def render(title: str, report: EvaluationReport, tables: Sequence[Table], galleries: Mapping[str, object]) -> bytes:
    environment = Environment(loader=PackageLoader("f2f.evaluation"), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("report.html").render(
        title=title, report=report, tables=tables, figure=_curves(report), galleries=galleries
    )
    return page.encode(errors="replace")


def _tables(report: EvaluationReport) -> list[Table]:
    def table(title: str, note: str, columns: Mapping[str, Sequence[str]], *only: str) -> Table:
        """`columns` gives, by title, the keys that lead to a figure. `only` names horizons."""
        horizons = only or tuple(report.results)
        rows = {
            method: [_cell(report.results[horizon][method], keys) for horizon in horizons for keys in columns.values()]
            for method in report.methods
        }
        return Table(title, note, dict.fromkeys(horizons, tuple(columns)), rows)

    classes = dict.fromkeys(name for scores in report.results.values() for name in scores[report.methods[0]]["classes"])
    instances = {"AP50": ["ap50"], "AP": ["ap"], "Moving AP50": ["moving", "ap50"], "COCO AP": ["coco_ap"]}
    coverage = {name: [name.lower()] for name in _COVERAGE}
    boxes = {"Box AP50": ["box_ap50"], "Box AP": ["box_ap"]} | ({"IDF1": ["idf1"]} if "idf1" in report.headline else {})
    tables = [
        table("Instances", "Beside a figure is its 95% bootstrap interval. Moving is in the picture.", instances),
        table("Semantic maps", "Lower is better for VoI and GCE.", {title: [key] for key, title in _SEMANTIC.items()}),
        *(table(f"Coverage, {name}", "AvgFP and AvgFN are counts a frame.", coverage, name) for name in report.results),
    ]
    tables, key = (tables, "ap50") if report.truth_has_masks else ([], "box_ap50")
    tables.insert(1, table("Boxes and tracks" if "IDF1" in boxes else "Boxes", "Box AP is by COCO's rule.", boxes))
    if len(classes) > 1:
        tables.insert(
            1, table(f"{report.headline[key]} by class", "", {name: ["classes", name, key] for name in classes})
        )
    return tables


def _cell(scores: Mapping[str, Any], keys: Sequence[str]) -> tuple[str, str]:
    interval, value = scores["intervals"].get(keys[0]), scores
    for key in keys[:-1]:
        value = value.get(key, {})
    return shown(value.get(keys[-1])), f"{interval[0]:.0f}\N{EN DASH}{interval[1]:.0f}" if interval else ""


def _curves(report: EvaluationReport) -> str:
    """AP against the IoU threshold: at each horizon, then for the first one's classes. Variants are left out."""
    from matplotlib.figure import Figure

    first, methods = (
        next(iter(report.results)),
        [name for name in report.methods if name in _FAMILIES] or report.methods,
    )
    key = "curve" if report.truth_has_masks else "box_curve"
    panels = {f"{name}, all classes": {m: scores[m][key] for m in methods} for name, scores in report.results.items()}
    by_class = {method: report.results[first][method]["classes"] for method in methods}
    for name in islice(by_class[methods[0]], 8 if len(by_class[methods[0]]) > 1 else 0):
        panels[f"{first}, {name}"] = {method: by_class[method][name][key] for method in methods}
    columns = min(len(panels), 4)
    figure = Figure((3.2 * columns + 1.2, 2.9 * -(-len(panels) // columns)), layout="constrained")
    grid = figure.subplots(-(-len(panels) // columns), columns, sharey=True, squeeze=False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes, (title, curves) in zip(grid.flat, panels.items()):
        for method, curve in curves.items():
            colour = _FAMILY_COLOURS[_FAMILIES.index(method)] if method in _FAMILIES else None
            axes.plot(
                THRESHOLDS, curve or [None] * len(THRESHOLDS), label=method, color=colour, lw=1.3 + (method == "f2f")
            )
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.set(xlabel="IoU threshold", ylabel="AP" if axes in grid[:, 0] else None, ylim=(0, 102))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(data := io.BytesIO(), format="png", dpi=130)
    return _inline(data, "png")


def _case(part: FrameSequence, case: Mapping[str, Any], methods: Sequence[str]) -> dict[str, Any]:
    ref, size = part.refs[case["position"]], shrunk(part.timeline.source_size, _PICTURE_SIDE)
    (pixels,) = part.source.read([ref], part.timeline)
    pixels, truth, pictures = resized(pixels, size), Instances.from_json(case["truth"]).scaled(size), []
    for method in methods:
        picture = outlined(
            tinted(pixels, Instances.from_json(case["methods"][method]["instances"]).scaled(size)), truth
        )
        Image.fromarray(picture).save(data := io.BytesIO(), "JPEG", quality=80)
        pictures.append({"method": method, "found": case["methods"][method]["found"], "source": _inline(data, "jpeg")})
    return {"clip": part.source.name, "frame": ref.frame, "objects": case["objects"], "pictures": pictures}


def _inline(data: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
