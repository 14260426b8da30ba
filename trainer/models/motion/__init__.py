"""The default model."""

from f2f.trainer.models.motion.network import MotionModel

Model = MotionModel
