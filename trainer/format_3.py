"""A run of format 3, read into today's form."""

from typing import Any

_HYPERPARAMETERS = {
    "motion": {
        "embedding_width": 8,
        "hidden_width": 32,
        "inpainting_width": 24,
        "stride": 8,
        "accelerated_steps": 3,
        "contrast": 1.12,
        "sharpening": 0.4,
        "varied_share": 0.4,
    },
    "paper": {"layers": [[1, 1, 2], [3, 2, 2], [3, 2, 2], [3, 4, 1], [3, 4, 1], [3, 2, 1], [7, 1, 1]], "p2_scales": 3},
}
"""It did not record them. These never change, whatever becomes of the models' defaults."""


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    settings = dict(record["settings"])
    settings["levels"] = {name: settings.pop(name) for name in ("p2", "p3", "p4", "p5")}
    return record | {"settings": settings | {"hyperparameters": _HYPERPARAMETERS[settings["model"]], "object_width": 0}}
