"""The command line. Each command calls the Python function of its name, and heavy imports wait until it does."""

from f2f.cli.commands import app
from f2f.cli.store_commands import app as store_app

app.add_typer(store_app, name="store")


def main() -> None:
    app(prog_name="f2f")
