"""Options that several commands take in the same form."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from f2f.core.errors import F2FError
from f2f.core.files import explained

SIDES = range(64, 8193)
"""Of the frames that a detector may be given, in pixels."""


def listed(names: str | Sequence[str]) -> list[str]:
    """Names given as a list or between commas, in lower case and once each. With none, the one name is empty."""
    given = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(name.strip().lower() for name in given if name.strip())) or [""]


def input_size(given: str | Sequence[int], name: str = "--input-size") -> tuple[int, int] | None:
    """The shorter side and the most for the longer one, in either order; None for `native`."""
    parts = re.split(r"[,;x\s]+", given.strip().lower()) if isinstance(given, str) else given
    if parts == ["native"]:
        return None
    sides = sorted(int(part) if str(part).isdecimal() else 0 for part in parts) if isinstance(parts, Sequence) else []
    if len(sides) != 2 or not all(side in SIDES for side in sides):
        raise F2FError(
            f"{name} must be native, or a shorter and a longer side such as 800,1333, "
            f"each from {SIDES[0]} to {SIDES[-1]} pixels; not {given!r}."
        )
    return sides[0], sides[1]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with explained("read", path):
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise F2FError(f"{path} is not TOML in UTF-8: {error}. Correct it and save it as UTF-8.") from error
    if not content:
        raise F2FError(f"{path} holds no settings. Fill it in, or do without it.")
    return content
