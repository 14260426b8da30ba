"""Messages and progress. All of it goes to standard error, and no user's text is read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False)

LOG_SECONDS = 20
"""Between progress lines, when standard error is a file or a pipe."""


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show how much is done and the time left. Call the yielded function with each amount that is finished."""
    columns = (TextColumn(description, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, started, logged = bar.add_task(description, total=total), time.monotonic(), time.monotonic()

        def advance(amount: int) -> None:
            nonlocal logged
            bar.advance(task, amount)
            done, now = bar.tasks[0].completed, time.monotonic()
            if not console.is_terminal and done and now - logged > LOG_SECONDS:
                logged = now
                say(f"{description}: {done:.0f}/{total}, {duration((now - started) * (total / done - 1))} left")

        yield advance
