"""The command line. Each command calls the Python function of its name, and heavy imports wait until it does."""

from f2f.cli.commands import app
from f2f.cli.research_commands import baseline_app, head_app
from f2f.cli.store_commands import app as store_app

app.add_typer(store_app, name="store")
app.add_typer(baseline_app, name="baseline")
app.add_typer(head_app, name="head")


def main() -> None:
    app(prog_name="f2f")
