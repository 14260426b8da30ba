"""Forecast the instance masks of video frames that have not happened yet."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from f2f.commands import baseline, head, store
from f2f.commands.demo import demo
from f2f.commands.evaluate import evaluate
from f2f.commands.export import export
from f2f.commands.extract import extract
from f2f.commands.finetune import finetune
from f2f.commands.predict import predict
from f2f.commands.reproduce import reproduce
from f2f.commands.train import train
from f2f.core.errors import DamagedError, F2FError, SkippedError

if TYPE_CHECKING:
    from f2f.core.instances import Instances
    from f2f.inference.forecaster import Forecaster
    from f2f.storage.store import FeatureStore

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

sys.modules |= {"f2f.baseline": baseline, "f2f.head": head, "f2f.store": store}  # so that they can be imported from
_HOMES = {"FeatureStore": "storage.store", "Forecaster": "inference.forecaster", "Instances": "core.instances"}
"""These are imported when first used, so that `f2f --help` does not wait for PyTorch."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'f2f' has no attribute {name!r}")
    return getattr(import_module(f"f2f.{_HOMES[name]}"), name)
