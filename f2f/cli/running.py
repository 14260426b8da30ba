"""What every command does around its work: output, errors, exit codes and signals."""

import dataclasses
import json
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from f2f.storage.errors import F2FError

T = TypeVar("T")
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def new_app(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def execute(work: Callable[[], T], show: Callable[[T], object], as_json: bool) -> T:
    """Do the work and print its result. If only some inputs were bad, the result for the others is printed too."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with redirect_stdout(sys.stderr):  # libraries print there too
            result = work()
    except (F2FError, OSError) as error:
        if report := getattr(error, "report", None):
            _print(report, show, as_json)
        elif as_json:
            print(json.dumps({"error": str(error)}))
        _fail(f"Error: {error}", 1)
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again to carry on.", 130)
    _print(result, show, as_json)
    return result


def compute(work: Callable[[], T], show: Callable[[T], object], as_json: bool) -> T:
    """`execute`, for commands that run networks."""

    def tuned() -> T:
        from f2f.pipeline.runtime.hardware import keep_freed_memory

        keep_freed_memory()
        return work()

    return execute(tuned, show, as_json)


def _print(result: Any, show: Callable[[Any], object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result)))
    else:
        from rich.console import Console

        shown = show(result)
        Console(markup=False, emoji=False, highlight=False).print(shown, soft_wrap=isinstance(shown, str))


def _fail(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(code)
