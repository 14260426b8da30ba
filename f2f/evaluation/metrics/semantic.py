"""The paper's conversion of instances to a map of classes, and the measures between two such maps."""

from collections.abc import Iterable, Sequence

import numpy as np

from f2f.core.instances import Instances, Mask, class_key, drawn

MEASURES = ("ri", "voi", "gce")


def painted(masks: Iterable[tuple[str, Mask]], classes: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """0 for the background and other classes, else 1 plus the class's index. Later masks cover earlier ones."""
    numbers = {name: number for number, name in enumerate(classes, start=1)}
    return drawn(((numbers[name], mask) for name, mask in masks if name in numbers), size)


def class_map(found: Instances, classes: Sequence[str]) -> np.ndarray:
    """The instances that are present, the surest on top."""
    return painted(((class_key(item.name), item.mask) for item in reversed(found) if item.present), classes, found.size)


def contingency(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Pixels by true and predicted class, the background first. Those that are negative in `true` are left out."""
    side, somewhere = classes + 1, (true != 0) | (predicted != 0)
    counts = np.bincount(
        (true[somewhere] + 1).astype(np.int64) * side + predicted[somewhere], minlength=side * (side + 1)
    )
    table = counts.reshape(side + 1, side)[1:]
    table[0, 0] = true.size - np.count_nonzero(somewhere)
    return table


def measures(table: np.ndarray) -> list[float]:
    """Rand index, variation of information in bits, and global consistency error, each times 100."""
    joint = table[table.any(1)][:, table.any(0)].astype(float)
    total, a, b, squares = joint.sum(), joint.sum(1), joint.sum(0), joint**2
    if total < 2:
        return [np.nan] * len(MEASURES)

    def entropy(counts: np.ndarray) -> float:
        return -(counts * np.log2(counts / total)).sum() / total

    rand = 1 - ((a**2).sum() / 2 + (b**2).sum() / 2 - squares.sum()) / (total * (total - 1) / 2)
    variation = 2 * entropy(joint[joint > 0]) - entropy(a) - entropy(b)
    consistency = 1 - max((squares / a[:, None]).sum(), (squares / b).sum()) / total
    return [100 * rand, 100 * variation, 100 * consistency]
