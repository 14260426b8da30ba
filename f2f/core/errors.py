"""The errors that users are meant to read. Each message names the file, the cause and the remedy."""

from typing import Any


class F2FError(Exception):
    """Something the user can put right. The command line prints it without a traceback."""


class DamagedError(F2FError):
    """Stored bytes are missing or differ from those that were written."""


class StorageError(F2FError):
    """The disk or the server refused a read or a write, so carrying on with other clips is pointless."""


class SkippedError(F2FError):
    """Some sources could not be used. The others were, and `report` is the result for them."""

    def __init__(self, skipped: dict[str, str], report: Any) -> None:
        super().__init__(f"Skipped {len(skipped)} of the inputs; the rest are done.\n{describe(skipped)}")
        self.skipped, self.report = skipped, report

    def __reduce__(self) -> tuple[Any, ...]:
        return SkippedError, (self.skipped, self.report)


def describe(problems: dict[str, str]) -> str:
    return "\n".join(f"{path}: {cause}" for path, cause in problems.items())
