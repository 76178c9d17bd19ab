"""Results as people read them in a terminal. Users' text is never taken for markup or for control codes."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from rejoinder.data.words import plain
from rejoinder.reports.summary import cell, stage_table

console = Console(markup=False, highlight=False, emoji=False)


def json_line(value: Any) -> str:
    return plain(json.dumps(value, ensure_ascii=False, default=str))


def print_json(value: Any) -> None:
    print(json_line(value))


def print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell(value)) for value in row))
    narrowest = console.measure(table, options=console.options.update_width(sys.maxsize)).minimum
    if narrowest > console.width:  # A long line reads better than names and numbers broken in two.
        table.width = narrowest
    console.print(table, crop=False)


def print_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(figures)
    else:
        print_table(("figure", "value"), list(figures.items()))


def scored(message: Mapping[str, Any]) -> str:
    """A message of a simulated conversation, with the scores that it has."""
    scores = ", ".join(f"{name} {score:.2f}" for name, score in message.get("scores", {}).items() if score is not None)
    calls = (f"{each['function']['name']}({each['function']['arguments']})" for each in message.get("tool_calls", ()))
    return plain(" ".join(filter(None, [message["content"], *calls]))) + (f"   ({scores})" if scores else "")


def print_summary(summary: Mapping[str, Any]) -> None:
    print_table(*stage_table(summary))


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from rejoinder.runs.progress import console

        console.print(plain(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else None)


def log_to_stderr() -> None:
    logger = logging.getLogger("rejoinder")
    logger.handlers, logger.propagate = [_ToConsole()], False
    logger.setLevel(logging.INFO)
