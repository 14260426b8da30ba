"""Forecast the instance masks of video frames that have not happened yet.

Names are imported when first used, so that `f2f --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from f2f import baseline, head, store
    from f2f.evaluation.driver import evaluate
    from f2f.evaluation.submission import export
    from f2f.finetuning.driver import finetune
    from f2f.pipeline.detector.instances import Instances
    from f2f.pipeline.extraction.driver import extract
    from f2f.pipeline.sources.discovery import SkippedError
    from f2f.prediction.driver import predict
    from f2f.prediction.forecaster import Forecaster
    from f2f.reproduction.driver import reproduce
    from f2f.showcase.tour import demo
    from f2f.storage.errors import DamagedError, F2FError
    from f2f.storage.store import FeatureStore
    from f2f.training.driver import train

__all__ = [
    "DamagedError",
    "F2FError",
    "FeatureStore",
    "Forecaster",
    "Instances",
    "SkippedError",
    "baseline",
    "demo",
    "evaluate",
    "export",
    "extract",
    "finetune",
    "head",
    "predict",
    "reproduce",
    "store",
    "train",
]

_HOMES = {
    "DamagedError": "storage.errors",
    "F2FError": "storage.errors",
    "FeatureStore": "storage.store",
    "Forecaster": "prediction.forecaster",
    "Instances": "pipeline.detector.instances",
    "SkippedError": "pipeline.sources.discovery",
    "demo": "showcase.tour",
    "evaluate": "evaluation.driver",
    "export": "evaluation.submission",
    "extract": "pipeline.extraction.driver",
    "finetune": "finetuning.driver",
    "predict": "prediction.driver",
    "reproduce": "reproduction.driver",
    "train": "training.driver",
}


def __getattr__(name: str) -> Any:
    if name in ("baseline", "head", "store"):
        return import_module(f"f2f.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'f2f' has no attribute {name!r}")
    return getattr(import_module(f"f2f.{_HOMES[name]}"), name)
