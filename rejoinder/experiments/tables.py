"""Tables of finished runs."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from rejoinder.errors import RejoinderError
from rejoinder.experiments.plan import Plan, Row, Table
from rejoinder.experiments.rendering import draw_curves
from rejoinder.experiments.results import Result, Seeds, find_results, values_of, with_shared_seeds
from rejoinder.experiments.running import PLAN_FILE
from rejoinder.reports.statistics import paired_interval
from rejoinder.reports.summary import RIVALS, Cells, headlines
from rejoinder.runs.files import read_json


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    size = abs(fmean(values))
    digits = 0 if all(isinstance(value, int) for value in values) else 1 + (size < 10) + (size < 1)
    return f"{fmean(values):,.{digits}f}" + (f" ± {stdev(values):,.{digits}f}" if len(values) > 1 else "")


def _difference(name: str, first: tuple[Row, list[Result]], second: tuple[Row, list[Result]]) -> str:
    """Return the second row's gain over the first, with an interval. Each turn is first averaged over the seeds."""
    if first is second or not (values_of(*first, name) and values_of(*second, name)):
        return ""
    style = "+.3f" if abs(base := fmean(values_of(*first, name))) < 1 else "+.1f"
    text = f"{fmean(values_of(*second, name)) - base:{style}}"
    before, after = ([result.by_turn(row, name) for result in results] for row, results in (first, second))
    turns = list(before[0])
    if not turns or any(list(each) != turns for each in before + after):
        return text  # They were not measured on the same turns.
    means = [np.mean([list(each.values()) for each in side], 0) for side in (before, after)]
    low, high = paired_interval(means[1] - means[0], [turn[0] for turn in turns])
    return f"{text} [{low:{style}}, {high:{style}}]"


def lay_out(table: Table, runs: Mapping[str, Seeds]) -> Cells:
    rows = with_shared_seeds(table, runs)
    shown = {heading: name for heading, name in table.figures.items() if any(values_of(*row, name) for row in rows)}
    if not shown:
        return Cells(table.title, [], [])
    (first, *others), compared = shown, table.differences and len(rows) > 1
    headings = ["", *filter(None, [table.x]), first, *["Against row 1"] * compared, *others]
    lines = []
    for entry in rows:
        row, results = entry
        figures = [_mean_and_spread(values_of(row, results, name)) for name in shown.values()]
        figures[0] = figures[0] if results else "not run" if row.run else "quoted only"
        if compared:
            difference = _difference(shown[first], rows[row.against - 1], entry)
            figures.insert(1, difference + f" against row {row.against}" * (bool(difference) and row.against > 1))
        quoted = ["" if value is None else f"{value:.{2 if value >= 1 else 3}f}" for value in row.quoted]
        x = ["" if row.x is None else f"{row.x:,g}"] * bool(table.x)
        lines.append([row.name, *x, *figures, *quoted, *[""] * (len(table.quoted) - len(quoted))])
    seeds = max(len(results) for _, results in rows)
    title = table.title + (f" (mean ± standard deviation of {seeds} seeds)" if seeds > 1 else "")
    return Cells(title, headings + [f"Paper: {heading}" for heading in table.quoted], lines)


def examples(table: Table, runs: Mapping[str, Seeds]) -> Iterator[Cells]:
    for row, results in with_shared_seeds(table, runs):
        if table.examples and results and (played := results[0].comparison(row).get("conversations")):
            picked = random.Random(0).sample(played, min(table.examples, len(played)))
            lines = [
                [" / ".join(message["content"] for message in each["first"]["messages"]), each["first"]["ending"]]
                for each in picked
            ]
            yield Cells(f"{row.name}: conversations picked at random", ["User / agent / user …", "Ending"], lines)
            return


def _of_stages(runs: Mapping[str, Seeds]) -> Table:
    """Return a table of plain runs, with a row for each stage, set against the first run that has that stage."""
    summaries = {name: next(iter(seeds.values())).summary for name, seeds in runs.items()}
    if len({summary["recipe"] for summary in summaries.values()}) > 1:
        raise RejoinderError("These runs are of different recipes, which share no figures.")
    names = dict.fromkeys(name for summary in summaries.values() for name in headlines(summary))
    tested = all("test" in splits for summary in summaries.values() for splits in summary["stages"].values())
    figures = {name: f"{'test' if tested else 'valid'}.{name}" for name in names}
    places = [
        (run, stage)
        for run, summary in summaries.items()
        for stage in sorted(summary["stages"], key=lambda stage: stage in RIVALS)
        if stage != "ranking"
    ]
    rows: list[Row] = []
    for run, stage in places:
        earlier = (number for number, row in enumerate(rows, 1) if row.stage == stage)
        rows.append(
            Row(name=f"{run}: {stage}" if len(runs) > 1 else stage, run=run, stage=stage, against=next(earlier, 1))
        )
    return Table(title=f"Stages, on {'test' if tested else 'validation'} data", figures=figures, rows=tuple(rows))


def make_tables(folders: Sequence[Path], only: Sequence[str] = ()) -> Iterator[Cells]:
    """An experiment's folder gives its own tables, and its curves are drawn into it. Other folders give one table."""
    plain: dict[str, Seeds] = {}
    for folder in folders:
        if (folder / PLAN_FILE).exists():
            plan = Plan.model_validate(read_json(folder / PLAN_FILE))
            runs = {name: find_results(folder / name) for name in plan.runs}
            for name in only or plan.tables:
                yield lay_out(plan.tables[name], runs)
                yield from examples(plan.tables[name], runs)
                if plan.tables[name].x:
                    draw_curves(plan.tables[name], runs, folder / f"{name}.png")
        elif results := find_results(folder):
            plain[str(folder)] = results
        else:
            raise RejoinderError(f"{folder} holds no experiment, and no run that has finished a stage.")
    if plain:
        yield lay_out(_of_stages(plain), plain)
