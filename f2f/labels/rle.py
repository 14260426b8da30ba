"""Masks as COCO's run lengths."""

from typing import Any

import numpy as np

from f2f.core.instances import Mask


def encode(mask: Mask, size: tuple[int, int]) -> dict[str, Any]:
    """The runs are found inside the patch, so the cost follows the object and not the frame."""
    from pycocotools.mask import frPyObjects

    columns, rows = np.nonzero(np.diff(mask.patch.T, axis=1, prepend=False, append=False))
    edges, times = np.unique((columns + mask.left) * size[0] + rows + mask.top, return_counts=True)
    counts = np.diff([0, *edges[times == 1], size[0] * size[1]])  # a run that goes on in the next column has no edge
    counts = counts[:-1] if len(counts) > 1 and not counts[-1] else counts
    return {"size": size, "counts": frPyObjects({"size": size, "counts": counts}, *size)["counts"].decode()}


def decode(runs: dict[str, Any]) -> Mask:
    from pycocotools import mask

    return Mask.from_full(mask.decode(runs).view(bool))


def checked(size: tuple[int, int], counts: str | list[int]) -> Mask:
    """From a user's run lengths, plain or compressed. Raises `ValueError` if they do not fill the image."""
    from pycocotools.mask import frPyObjects

    runs = lengths(counts) if isinstance(counts, str) else counts
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError("its runs are not of the image's size")
    return decode(frPyObjects({"size": size, "counts": runs}, *size))


def lengths(text: str) -> list[int]:
    """The runs in COCO's compressed text. pycocotools decodes text whose runs fall short into stray memory."""
    runs: list[int] = []
    value = bits = 0
    for code in (ord(character) - 48 for character in text):
        value, bits = value | (code & 31) << bits, bits + 5
        if not code & 32:
            runs.append(value - (bool(code & 16) << bits) + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs
