"""What a sweep ends with: a table, a plot, and the best settings."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from rejoinder.sweeps.settings import Range, Sweep
from rejoinder.sweeps.storage import Storage


class Outcome(NamedTuple):
    trial: str
    status: str
    """`finished`, `stopped` by ASHA, or `failed`."""
    score: float | None
    choice: dict[str, Any]


def ranked(outcomes: Sequence[Outcome], mode: str) -> list[Outcome]:
    """Return the trials, best first. Only a finished one can win, since a stopped one's model is half trained."""
    sign = -1 if mode == "max" else 1
    return sorted(outcomes, key=lambda o: (o.status != "finished", math.inf if o.score is None else sign * o.score))


def table(sweep: Sweep, outcomes: Sequence[Outcome]) -> tuple[list[str], list[list[Any]]]:
    rows = [[each.trial, each.status, each.score, *(each.choice[key] for key in sweep.space)] for each in outcomes]
    return ["trial", "status", sweep.search.metric, *sweep.space], rows


def _plot(sweep: Sweep, outcomes: Sequence[Outcome]) -> bytes:
    from matplotlib.figure import Figure

    columns = min(3, len(sweep.space))
    rows = math.ceil(len(sweep.space) / columns)
    figure = Figure((1 + 4 * columns, 3.4 * rows), layout="constrained")
    for number, (key, dimension) in enumerate(sweep.space.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        numeric = all(type(each.choice[key]) in (int, float) for each in outcomes)
        for status, style in (("finished", "o-" if numeric and len(sweep.space) == 1 else "o"), ("stopped", "x")):
            scored = [each for each in outcomes if each.status == status and each.score is not None]
            points = sorted((each.choice[key] if numeric else str(each.choice[key]), each.score) for each in scored)
            if points:
                axes.plot(*zip(*points, strict=True), style, label=status)
        axes.set(xlabel=key, ylabel=sweep.search.metric)
        if isinstance(dimension, Range) and dimension.log:
            axes.set_xscale("log")
        axes.grid(alpha=0.3)
        if any(each.status == "stopped" for each in outcomes):
            axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def write_results(sweep: Sweep, outcomes: Sequence[Outcome], storage: Storage) -> None:
    """Write a sweep's table, chart and best settings. `outcomes` are ranked, and the first has finished."""
    columns, rows = table(sweep, outcomes)
    text = io.StringIO()
    csv.writer(text).writerows([columns, *rows])
    storage.write("results.csv", text.getvalue().encode())
    storage.write("results.png", _plot(sweep, outcomes))
    best = sweep.settings(outcomes[0].choice).model_dump(mode="json")
    storage.write("best.yaml", yaml.safe_dump(best, sort_keys=False, allow_unicode=True).encode())
