"""Where things lie in a store. `docs/store-format.md` describes the same in prose."""

FORMAT_VERSION = 2

OBJECTNESS_LEVEL = 3
"""The objectness map has a stride of 8 pixels, whatever levels the pyramid has."""
BLOCK_FRAMES = 8
"""Frames in a block: the unit that is coded alike, written, checked and repaired."""
SPAN_BLOCKS = 64
"""Blocks in a span: the stretch of a clip whose masks are checked together."""
TILE = 4
"""Cells along each side of the squares that the cosine transform works on."""
ZERO = 128
"""The stored integer that means zero. The offset keeps the high byte of small values constant."""

ROOT = "zarr.json"
DETECTOR = "detector.safetensors"
BASIS = "basis"
INDEX = "index"
CLIPS = "clips"
OBJECTNESS = "objectness"
BACKUP = "backup"
BACKUP_ROOT, BACKUP_BASIS = f"{BACKUP}/root.json", f"{BACKUP}/basis.bin"
"""Second copies of the two things that cannot be computed again."""
BEFORE_ROOT = (DETECTOR, BASIS, CLIPS, BACKUP)
"""What is written before the root makes a place a store."""


def record_key(clip: str) -> str:
    return f"{INDEX}/{clip}.json"
