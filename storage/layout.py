"""Where things lie in a store, and the shapes of its arrays. `docs/store-format.md` describes the same in prose."""

FORMAT_VERSION = 2

LEVELS = (2, 3, 4, 5)
"""Pyramid levels, by log2 of their stride in pixels."""
OBJECTNESS_LEVEL = 3
"""The level whose grid the objectness map shares."""
INPUT_FRAMES = 4
"""A forecast is made from this many frames, a step apart. A stored clip has at least one more."""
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
BASIS_ARRAYS = ("mean", "analysis", "synthesis")
BASIS = "basis"
INDEX = "index"
CLIPS = "clips"
OBJECTNESS = "objectness"
BACKUP = "backup"
BACKUP_ROOT, BACKUP_BASIS = f"{BACKUP}/root.json", f"{BACKUP}/basis.bin"
"""Second copies of the two things that cannot be computed again."""
BEFORE_ROOT = (DETECTOR, BASIS, CLIPS, BACKUP)
"""What is written before the root makes a place a store."""
ARRAYS = (*(f"p{level}" for level in LEVELS), OBJECTNESS)


def record_key(clip: str) -> str:
    return f"{INDEX}/{clip}.json"


def grid(size: tuple[int, int], level: int) -> tuple[int, int]:
    """Cells of a level for a frame of (height, width) pixels, which the backbone pads to a multiple of 32."""
    height, width = (-(-side // 32) * 32 >> level for side in size)
    return height, width
