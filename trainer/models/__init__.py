"""The forecasting models."""

from f2f.pipeline.runtime import hardware
from f2f.storage.records import Manifest
from f2f.trainer.models.base import LevelModel
from f2f.trainer.models.motion import MotionModel
from f2f.trainer.models.paper import PaperModel


def codes_read(model: str, manifest: Manifest) -> int | None:
    """How many leading codes a model works on, or None if it works on the detector's own channels."""
    return manifest.calibration.model_codes if model == "motion" else None


def build_model(model: str, manifest: Manifest, level: int, seed: int = 0) -> LevelModel:
    codes = codes_read(model, manifest)
    with hardware.seeded(seed):
        return MotionModel(codes, level) if codes else PaperModel(manifest.channels, level)
