"""From decoded frames to the 8-bit RGB pictures that a player would show."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from f2f.pipeline.sources.sizes import check_size, resized, size_of
from f2f.pipeline.sources.timeline import Timeline, places

if TYPE_CHECKING:
    from av import VideoFrame
    from av.filter import Graph

_REFERENCE_WHITE = {16: 0.58, 18: 0.75}
"""By transfer characteristic, PQ and HLG: the signal at which ITU-R BT.2408 puts a white card."""
_KNEE = 0.9
"""Of that signal. Everything brighter is squeezed into the room between the two, and not clipped."""
_LEAST_SPREAD = 0.25
"""Values that cover less of their bit depth's range, as a thermal camera's do, are stretched."""
_tone_mapping = threading.Lock()


def is_hdr(frame: VideoFrame) -> bool:
    return frame.color_trc in _REFERENCE_WHITE


def is_deep_grey(frame: VideoFrame) -> bool:
    """Whether its 16 bits may hold any range, as those of thermal and machine-vision cameras do."""
    return frame.format.name.startswith("gray16")


def display_matrix(frame: VideoFrame) -> np.ndarray:
    """The 2x2 matrix that takes a stored pixel's (x, y) to where it is shown."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float) if data else np.eye(2)


def shown_size(frame: VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    (a, b), _ = display_matrix(frame)
    size = frame.height, round(frame.width * pixel_aspect)
    check_size(size)
    return size if abs(a) >= abs(b) else size[::-1]


def shown(frame: VideoFrame, pixel_aspect: float, levels: tuple[float, float] | None) -> np.ndarray:
    """Tone-mapped, in square pixels, and turned and mirrored as the file says."""
    if levels:
        pixels = to_bytes(frame.to_ndarray(format="gray16le"), levels)
    else:
        pixels = _tone_mapped(frame) if is_hdr(frame) else frame.to_ndarray(format="rgb24")
    pixels, ((a, b), (c, d)) = resized(pixels, (frame.height, round(frame.width * pixel_aspect))), display_matrix(frame)
    if abs(a) < abs(b):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _tone_mapped(frame: VideoFrame) -> np.ndarray:
    with _tone_mapping:
        shape = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
        graph = _tone_mapper(
            f"{shape}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}", frame.color_trc
        )
        graph.vpush(frame)
        return graph.vpull().to_ndarray()


@lru_cache(2)
def _tone_mapper(source: str, transfer: int) -> Graph:
    """FFmpeg takes over a second to build its tables. Its own perceptual mapping darkens the whole picture."""
    from av.filter import Graph

    knee, room = _KNEE * _REFERENCE_WHITE[transfer], (1 - _KNEE) * _REFERENCE_WHITE[transfer]
    over, peak = f"(((val-minval)/(maxval-minval)-{knee})/{room})", (1 - knee) / room
    squeezed = f"minval+(maxval-minval)*({knee}+{room}*{over}*(1+{over}/{peak**2})/(1+{over}))"
    graph = Graph()
    graph.link_nodes(
        graph.add("buffer", f"{source}:time_base=1"),
        graph.add("lutyuv", y=f"if(gt({over},0),{squeezed},val)"),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def levels_of(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """Black and white for a clip of more than eight bits: its bit depth's whole range, if it uses enough of that."""
    values = np.concatenate([sample.ravel()[:: sample.size // 20_000 + 1] for sample in samples])
    low, high = np.percentile(values[np.isfinite(values)], [0.1, 99.9]).tolist()  # without hot and dead pixels
    top = 1.0 if values.dtype.kind == "f" and high <= 1 else float(2 ** max(int(high).bit_length(), 8))
    return (0.0, top) if (low >= 0 and high - low >= _LEAST_SPREAD * top) or high == low else (low, high)


def to_bytes(values: np.ndarray, levels: tuple[float, float]) -> np.ndarray:
    """Grey or RGB values as RGB uint8."""
    scaled = np.nan_to_num((values.astype(np.float32) - levels[0]) * (256 / (levels[1] - levels[0]))).clip(0, 255)
    return np.broadcast_to(np.atleast_3d(scaled), (*values.shape[:2], 3)).astype(np.uint8)


def fitted(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scaled to fit, between black bars if its shape is another."""
    if size_of(pixels) == size:
        return pixels
    return np.asarray(ImageOps.pad(Image.fromarray(pixels), size[::-1], Image.Resampling.BILINEAR))


def usual_size(sizes: Mapping[int, tuple[int, int]]) -> tuple[int, int]:
    return Counter(sizes.values()).most_common(1)[0][0]


def with_pictures(
    timeline: Timeline,
    sizes: Mapping[int, tuple[int, int]],
    levels: tuple[float, float] | None,
    corrections: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Timeline:
    """The timeline, with what is done to its pictures. `sizes` are by frame."""
    changes = [after for before, after in pairwise(sorted(sizes)) if sizes[before] != sizes[after]]
    height, width = timeline.source_size
    notes = (
        [f"Its size changes at {places(changes, names)}. All frames are fitted to {width}x{height}."] if changes else []
    )
    if levels and levels != (0, 2**16):
        corrections = [*corrections, "levels {:g} to {:g}".format(*levels)]
        notes.append("Its values from {:g} to {:g} are shown as black to white.".format(*levels))
    return replace(timeline, levels=levels, reading=", ".join(corrections) or None, notes=(*timeline.notes, *notes))
