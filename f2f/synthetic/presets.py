"""The demo's worlds, and how long it trains on each."""

from dataclasses import dataclass

from f2f.synthetic.dataset import World


@dataclass(frozen=True)
class Preset:
    world: World
    detector_steps: int
    minutes: float
    detector: str = "small"


PRESETS = {
    "small": Preset(World((128, 256), 48, 32, 400), detector_steps=400, minutes=0.9),
    "large": Preset(World((192, 384), 200, 100, 1200), detector_steps=1200, minutes=4),
    "classes": Preset(World((128, 256), 100, 100, 2000, signs=True), detector_steps=1200, minutes=2, detector="medium"),
}
