"""What `extract` did."""

from dataclasses import dataclass, field


@dataclass
class ExtractReport:
    store: str
    extracted: list[str] = field(default_factory=list)
    """Clips of which some or all frames were computed now."""
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """By source path, the cause and the remedy."""
    notes: dict[str, str] = field(default_factory=dict)
    """By path: the files that a folder holds beside its clips, and what was unusual in a clip."""
    frames: int = 0
    """Computed now."""
    seconds: float = 0.0
    calibration_seconds: float = 0.0
    """The part of `seconds` that calibrating a new store took."""

    def __str__(self) -> str:
        return (
            f"Extracted {self.frames} frames of {len(self.extracted)} clips into {self.store} "
            f"in {self.seconds:.0f} s; {len(self.unchanged)} clips were already there."
        )
