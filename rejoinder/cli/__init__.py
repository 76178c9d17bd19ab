"""The `rejoinder` command. Each command imports what it needs as it runs, after checking what it was given."""

import atexit
import gc
import os
import sys

import typer

from rejoinder.cli import data, judging, results, training, using
from rejoinder.errors import RejoinderError

app = typer.Typer(
    help="Reinforcement learning for dialogue models, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data_app = typer.Typer(help="Look at data files, and convert them.", no_args_is_help=True)
app.add_typer(data_app, name="data")

for command in (
    *(training.train, training.tune, training.experiment, training.settings, training.demo),
    *(using.query, using.serve, using.simulate, using.evaluate, using.chat),
    *(judging.judge, judging.compare, judging.votes),
    *(results.report, results.tables),
):
    app.command()(command)
data_app.command()(data.stats)
data_app.command()(data.convert)


@app.callback()
def _before_any_command() -> None:
    from rejoinder.display import log_to_stderr

    log_to_stderr()


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    # Importing torch makes a million objects that all live on. Scanning them is a quarter of the start-up time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # Results are data files, in any locale.
    try:
        app()
    except (RejoinderError, PermissionError) as error:
        from rejoinder.display import plain

        sys.exit(f"error: {plain(str(error))}")
