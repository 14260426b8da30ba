"""Instances drawn over frames, and frames written as video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from f2f.pipeline.detector.instances import Instances
from f2f.storage.files import replacing

MIN_SCORE = 0.5
_COLOURS = np.array([(0, 200, 255), (255, 64, 129), (255, 214, 0), (0, 230, 160), (178, 132, 255), (255, 128, 0)])
_OPACITY = 0.45
_SATURATION = 0.2
"""Of the frame, so that the masks are the only strong colours."""
_LEAST_WIDTH = 640


def overlay(pixels: np.ndarray, instances: Instances, caption: str) -> np.ndarray:
    """Tinted, outlined masks in a colour for each class, above a caption. Small frames are enlarged."""
    zoom = -(-_LEAST_WIDTH // max(pixels.shape[:2]))
    faded = ImageEnhance.Color(Image.fromarray(pixels)).enhance(_SATURATION)
    canvas = np.asarray(faded).repeat(zoom, 0).repeat(zoom, 1)
    for item in reversed(instances):
        if item.score >= MIN_SCORE:
            patch = item.mask.patch.repeat(zoom, 0).repeat(zoom, 1)
            padded = np.pad(patch, 1)
            inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
            region = canvas[
                item.mask.top * zoom : item.mask.bottom * zoom, item.mask.left * zoom : item.mask.right * zoom
            ]
            colour = _COLOURS[item.label % len(_COLOURS)]
            region[patch] = (1 - _OPACITY) * region[patch] + _OPACITY * colour
            region[patch & ~inner] = colour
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

    with replacing(path) as partial, partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(rate).limit_denominator(1001), {"crf": "18", "preset": "veryfast"}
        )

        def add(pixels: np.ndarray) -> None:
            even = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], mode="edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))

        yield add
        container.mux(stream.encode())
