"""Instances drawn over frames, and frames written as video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from f2f.core.instances import Instances

_COLOURS = np.array(
    [(0, 200, 255), (255, 64, 129), (255, 214, 0), (0, 230, 160), (178, 132, 255), (255, 128, 0), (130, 220, 40)]
)
_OPACITY = 0.45
_SATURATION = 0.2
"""Of the frame, so that the masks are the only strong colours."""
_LEAST_WIDTH = 640


def tinted(pixels: np.ndarray, instances: Instances) -> np.ndarray:
    """The instances that are present, coloured by track, or else by rank. Small frames are enlarged."""
    zoom = -(-_LEAST_WIDTH // max(pixels.shape[:2]))
    faded = ImageEnhance.Color(Image.fromarray(pixels)).enhance(_SATURATION)
    canvas = np.asarray(faded).repeat(zoom, 0).repeat(zoom, 1)
    for rank, item in reversed(list(enumerate(instances))):
        if item.present:
            mask = item.mask.scaled(instances.size, canvas.shape[:2])
            region, colour = canvas[mask.window], _COLOURS[(item.track or rank) % len(_COLOURS)]
            region[mask.patch] = (1 - _OPACITY) * region[mask.patch] + _OPACITY * colour
            region[_edge(mask.patch)] = colour
    return canvas


def outlined(canvas: np.ndarray, instances: Instances) -> np.ndarray:
    """The canvas itself, with the instances' edges in white."""
    for item in instances.scaled(canvas.shape[:2]):
        edge = _edge(item.mask.patch)
        canvas[item.mask.window][edge | _edge(item.mask.patch & ~edge)] = 255
    return canvas


def _edge(patch: np.ndarray) -> np.ndarray:
    padded = np.pad(patch, 1)
    return patch & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def captioned(canvas: np.ndarray, caption: str) -> np.ndarray:
    height, width = canvas.shape[:2]
    text = max(width // 45, 9)
    picture = Image.new("RGB", (width, height + 2 * text))
    picture.paste(Image.fromarray(canvas))
    ImageDraw.Draw(picture).text((text // 2, height + text), caption, font=ImageFont.load_default(text), anchor="lm")
    return np.asarray(picture)


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds an RGB frame to an H.264 file that browsers play."""
    import av

    with av.open(f"file:{path}", "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(rate).limit_denominator(1001), {"crf": "18", "preset": "veryfast"}
        )

        def add(pixels: np.ndarray) -> None:
            even = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], mode="edge")
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))

        yield add
        container.mux(stream.encode())
