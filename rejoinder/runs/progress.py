"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(name: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show progress, and yield a function that takes how many more units are done."""
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task = bar.add_task(name, total=total, completed=done, status="starting")
    first, began = done, time.monotonic()
    printed = began

    def advance(count: int) -> None:
        nonlocal done, printed
        done, now = done + count, time.monotonic()
        rate = (done - first) / max(now - began, 1e-9)
        left = timedelta(seconds=round((total - done) / max(rate, 1e-9)))
        status = f"{done:,}/{total:,} {unit}, {rate:,.{2 if rate < 100 else 0}f}/s, {left} left"
        bar.update(task, completed=done, status=status)
        if not console.is_terminal and now - printed > _SECONDS_BETWEEN_LINES:
            console.print(f"{name}: {status}")
            printed = now

    with bar:
        yield advance
