"""From what a user passes, or what a store carries, to a detector of the right family."""

from collections.abc import Callable
from pathlib import Path

from f2f.core.console import say
from f2f.core.errors import F2FError
from f2f.core.plugins import installed
from f2f.core.weight_files import WeightFile
from f2f.pipeline.detectors.base import Detector
from f2f.storage.header import Header

_DEFAULT_FAMILY = "mask_rcnn"
"""It is asked last, and takes or refuses whatever is left."""


def load_detector(source: str | Path) -> Detector:
    families = _families()
    loaded = (families[name]().load(source) for name in sorted(families, key=lambda name: name == _DEFAULT_FAMILY))
    return next(filter(None, loaded))


def stored_detector(header: Header) -> Detector:
    family, where = header.manifest.family, header.files.location
    if not (found := _families().get(family)):
        raise F2FError(f"{where} has a detector of the family {family!r}. Install the package that provides it.")
    return found().from_file(WeightFile.from_bytes(header.detector(), where), where)


def detector_bytes(detector: Detector) -> bytes:
    """As a store keeps it. The manifest has its checksum."""
    return detector.to_file().to_bytes(checksum=False)


def announce(detector: Detector, source: str | Path) -> None:
    """Say what size it runs at, and what was assumed about it."""
    size, assumed = detector.input_size, "; ".join(detector.assumptions.values())
    scaled = f"frames scaled to a shorter side of {size[0]}, the longer at most {size[1]}" if size else None
    say(f"The detector runs on {scaled or 'frames at their own size'}.")
    if assumed:
        say(f"Assumed {assumed}. {Path(source).with_suffix('.toml')} can say otherwise.")


def _families() -> dict[str, Callable[[], type[Detector]]]:
    return installed("f2f.pipeline.detectors", "Family", "f2f.detectors", folders_only=True)
