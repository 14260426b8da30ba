"""What the names of a folder's images say about their order and their times."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import pairwise, zip_longest

import numpy as np

from f2f.core.errors import F2FError

_UNIX_TIME = re.compile(r"(?<![0-9])([12][0-9]{9})(?:[._-]([0-9]+)|((?:[0-9]{3}){0,3}))(?![0-9])")
"""Seconds and a fraction, or a whole number of seconds, milliseconds, microseconds or nanoseconds."""
_CLOCK = re.compile(
    r"(?<![0-9])(?:((?:19|20)[0-9]{2})[-_.]?([0-9]{2})[-_.]?([0-9]{2})(?:[-_ T]|_at_| at )*|(?=[0-9]{2}[-_.:h]))"
    r"([0-9]{2})[-_.:h]?([0-9]{2})[-_.:m]?([0-9]{2})(?:[.,]([0-9]+)|[-_]?((?:[0-9]{3}){1,3}))?(?![0-9])"
)
_DECIMAL = re.compile(r"(?<![0-9A-Za-z.])[0-9]+\.[0-9]+(?![0-9.])")
_LEAST_SECONDS = 0.002
"""Between frames. Anything that seems faster is a counter."""


def numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", name.rpartition(".")[0])]


def ordered(names: Sequence[str]) -> tuple[str, ...]:
    times = seconds(names)
    return tuple(name for _, name in sorted(zip(map(numbers, names) if times is None else times, names)))


def seconds(names: Sequence[str]) -> np.ndarray | None:
    """Each name's time since the earliest, if they all hold one."""
    readers: list[Callable[[str], Decimal]] = [_unix_time, _clock_time, _decimal]
    for read in readers if len(names) > 1 else ():
        try:
            times = [read(name.rpartition(".")[0]) for name in names]
        except (IndexError, ValueError):
            continue
        earliest = min(times)
        since = np.array([float(time - earliest) for time in times])
        gaps = np.diff(np.sort(since))
        if gaps.min() > 0 and np.median(gaps) >= _LEAST_SECONDS:
            return since
    return None


def counters(names: Sequence[str]) -> np.ndarray:
    """The number that counts the frames: the last that rises throughout, or else all that differ, as one."""
    fields = [re.findall(r"[0-9]+", name.rpartition(".")[0]) for name in names]
    varying = [column for column in zip_longest(*fields, fillvalue="0") if len(set(column)) > 1]
    joined = [["".join(digits) for digits in zip(*([own.zfill(max(map(len, c))) for own in c] for c in varying))]]
    for column in [*reversed(varying), *joined]:
        values = list(map(int, column)) or [0] * len(names)
        if all(before < after for before, after in pairwise(values)):
            return np.array([value - values[0] for value in values], float)
    at = next(at for at, (before, after) in enumerate(pairwise(values)) if before >= after)
    raise F2FError(
        f"{names[at]} and {names[at + 1]} have the same frame number. Give each sequence a folder of its own."
    )


def _unix_time(stem: str) -> Decimal:
    whole, fraction, finer = _UNIX_TIME.findall(stem)[-1]
    return Decimal(f"{whole}.{fraction or finer or 0}")


def _clock_time(stem: str) -> Decimal:
    year, month, day, hour, minute, second, fraction, finer = _CLOCK.findall(stem)[-1]
    moment = datetime.fromisoformat(f"{year or 2000}{month or '01'}{day or '01'}T{hour}{minute}{second}Z")
    return int(moment.timestamp()) + Decimal(f"0.{fraction or finer or 0}")


def _decimal(stem: str) -> Decimal:
    return Decimal(_DECIMAL.findall(stem)[-1])
