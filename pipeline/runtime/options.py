"""Options that several commands take in the same form."""

from collections.abc import Sequence


def listed(names: str | Sequence[str]) -> list[str]:
    """Names given as a list or between commas, in lower case and once each. With none, the one name is empty."""
    given = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(name.strip().lower() for name in given if name.strip())) or [""]
