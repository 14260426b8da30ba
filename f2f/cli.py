"""The command line, made from the functions in `f2f.commands`, with their output, errors, exit codes and signals."""

import dataclasses
import inspect
import json
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args

import typer

import f2f
from f2f.core.allocator import keep_freed_memory
from f2f.core.errors import F2FError
from f2f.core.files import Paths

_AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def main() -> None:
    threading.excepthook = _unless_os_error
    app(prog_name="f2f")


def _group(description: str | None, *functions: Callable[..., object]) -> typer.Typer:
    group = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for function in functions:
        summary, _, example = (inspect.getdoc(function) or "").partition("\n\n")
        group.command(function.__name__.rstrip("_"), help=summary, epilog=example)(_command(function))
    return group


def _command(function: Callable[..., object]) -> Callable[..., None]:
    """With the function's parameters, in the types that a command line can give, and `--json`."""

    def command(as_json: bool, **options: object) -> None:
        _execute(lambda: function(**options), as_json)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        parameter.replace(kind=keyword, annotation=_as_text(parameter.annotation))
        for parameter in inspect.signature(function).parameters.values()
    ]
    parameters.append(inspect.Parameter("as_json", keyword, default=False, annotation=_AsJson))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _as_text(annotation: Any) -> object:
    """Where Python may also pass a path, a list or a class, the command line passes text."""
    kind, option = get_args(annotation)
    return Annotated[list[str] if kind == Paths else str if str in get_args(kind) else kind, option]


def _execute(work: Callable[[], object], as_json: bool) -> None:
    """Do the work and print its result. If only some inputs were bad, the result for the others is printed too."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    keep_freed_memory()
    try:
        with redirect_stdout(sys.stderr):  # libraries print there too
            result = work()
    except (F2FError, OSError) as error:
        if report := getattr(error, "report", None):
            _print(report, as_json)
        elif as_json:
            print(json.dumps({"error": str(error)}))
        _fail(f"Error: {error}", 1)
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again to carry on.", 130)
    _print(result, as_json)
    if not getattr(result, "ok", True):
        raise typer.Exit(1)


def _print(result: Any, as_json: bool) -> None:
    from rich.console import Console

    is_file = isinstance(result, Path)
    if as_json:
        print(json.dumps({"file": str(result)} if is_file else dataclasses.asdict(result)))
    else:
        shown = result if hasattr(result, "__rich__") else f"Wrote {result}." if is_file else str(result)
        Console(markup=False, emoji=False, highlight=False).print(shown, soft_wrap=isinstance(shown, str))


def _fail(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(code)


def _unless_os_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer prints a full disk's traceback from its thread, and then raises the error in ours too."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


app = _group(
    "Forecast the instance masks of video frames that have not happened yet. Try `f2f demo` first.",
    *(f2f.extract, f2f.train, f2f.predict, f2f.evaluate, f2f.finetune, f2f.demo, f2f.export, f2f.reproduce),
)
app.add_typer(
    _group(f2f.store.__doc__, f2f.store.info, f2f.store.verify, f2f.store.export, f2f.store.import_), name="store"
)
app.add_typer(_group(f2f.baseline.__doc__, f2f.baseline.train), name="baseline")
app.add_typer(_group(f2f.head.__doc__, f2f.head.train), name="head")
