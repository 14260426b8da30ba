"""The size at which a detector sees a frame, and the resizing that its makers use to get there."""

import numpy as np
from PIL import Image

from f2f.core.errors import F2FError
from f2f.storage.records import Sampling

MAX_PIXELS = 64_000_000


def size_of(frame: np.ndarray) -> tuple[int, int]:
    return frame.shape[0], frame.shape[1]


def check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise F2FError(f"Its frames are {size[1]}x{size[0]}, past the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def shrunk(size: tuple[int, int], most: int) -> tuple[int, int]:
    """A frame's size once its longer side is at most `most`."""
    scale = min(most / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def network_size(size: tuple[int, int], sampling: Sampling) -> tuple[int, int]:
    check_size(size)
    if sampling.input_size:
        scale = min(sampling.input_size[0] / min(size), sampling.input_size[1] / max(size))
        rounding = 0 if sampling.resizing == "torchvision" else 0.5
        size = max(int(size[0] * scale + rounding), 1), max(int(size[1] * scale + rounding), 1)
    return shrunk(size, sampling.max_size)


def network_input(frame: np.ndarray, sampling: Sampling) -> np.ndarray:
    """An RGB uint8 frame at the network's size. torchvision neither smooths nor rounds, so that one is float32."""
    size = network_size(size_of(frame), sampling)
    if sampling.resizing != "torchvision" or frame.shape[:2] == size:
        return resized(frame, size)
    import cv2

    return cv2.resize(frame.astype(np.float32), size[::-1], interpolation=cv2.INTER_LINEAR)


def resized(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))
