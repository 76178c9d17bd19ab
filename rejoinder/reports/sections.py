"""The parts of a report, each from the files that a run has written so far."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from rejoinder.reports.charts import curves, histogram
from rejoinder.reports.markup import Html, table, tag
from rejoinder.reports.summary import stage_table, won_and_lost
from rejoinder.runs import migration
from rejoinder.runs.files import check_format, read_json, read_table

_EXAMPLES = 6
_CURVES = {
    "valid": "f1|perplexity|mrr|(.+_)?reward",
    "train": "(.+_)?reward|advantage|kl|entropy|no_signal|.+_share|bad_calls|tool_errors|tool_timeouts",
}
_COLUMNS = re.compile(
    "output|.*reward|bonus|advantage|kl|entropy|relevance|coherence|flow|category|form|proposed|trained"
)


_VERDICT = (
    "On {turns:,} {split} turns its MRR@10 is {mrr:.3f}, which is {gain:+.3f} against the best simple query "
    "({simple}), with a 95% interval from {gain_low:+.3f} to {gain_high:+.3f}. It won {won:.0%} of the turns and "
    "lost {lost:.0%}."
)
_NO_LABELS = " Those turns have no labels, so the passages that their replies match count as right."


class Record:
    """A run, as its folder has it."""

    def __init__(self, folder: Path) -> None:
        check_format(record := read_json(folder / "run.json"), folder)
        self.folder, self.summary = folder, migration.summary(read_json(folder / "summary.json"))
        self.settings = migration.shown_settings(record)
        stages, order = folder / "stages", list(self.summary["stages"])
        tasks = {
            file.parent.relative_to(stages).as_posix(): read_json(file) for file in sorted(stages.rglob("result.json"))
        }
        self.tasks = dict(sorted(tasks.items(), key=lambda task: (*order, stage := task[0].split("/")[0]).index(stage)))

    def curves(self) -> Iterator[tuple[str, list[tuple[float, float]]]]:
        for task, record in self.tasks.items():
            history = record["result"].get("history", [])
            for split, wanted in _CURVES.items():
                for name in dict.fromkeys(
                    name for entry in history for name in entry[split] if re.fullmatch(wanted, name)
                ):
                    yield f"{task}: {split} {name}", [(e["step"], e[split][name]) for e in history if name in e[split]]


def learning_curves(runs: Sequence[Record]) -> Iterator[Html]:
    series: dict[str, dict[str, Any]] = {}
    for run in runs:
        for title, points in run.curves():
            series.setdefault(title, {str(each.folder): [] for each in runs})[str(run.folder)] = points
    yield from (tag("h2", "Learning curves"), tag("div", *(curves(*each) for each in series.items()), class_="charts"))


def stages(run: Record) -> Iterator[Html]:
    yield tag("h2", "Stages" if run.summary["finished"] else "Stages so far")
    yield table(*stage_table(run.summary))


def _lately(history: Sequence[str]) -> Html:
    return tag("div", *(tag("p", text) for text in history[-2:]))


def pseudo_labels(run: Record) -> Iterator[Html]:
    if not (task := run.tasks.get("pseudo_label/selection")):
        return
    settings = run.settings["pseudo_label"]
    threshold = settings["threshold"] if settings["select"] == "similarity" else None
    yield tag("h2", "Pseudo labels")
    yield histogram(
        "Turns, by the similarity of their pseudo query to QP's", "similarity", task["result"]["histogram"], threshold
    )
    rows = read_table(run.folder / "stages/pseudo_label/selection/pseudo_labels.parquet")
    for title, kept in (("Kept", True), ("Rejected", False)):
        found = [row for row in rows if row["kept"] == kept]
        yield tag("h3", f"{title}: {len(found):,}")
        if shown := found[:_EXAMPLES]:
            yield table(
                ("latest history", "response", "pseudo query", "QP's", "similarity"),
                (
                    [_lately(r["history"]), r["response"], r["query"], r["qp_queries"][0], r["similarity"]]
                    for r in shown
                ),
            )


def retrieval(run: Record) -> Iterator[Html]:
    if not (file := run.folder / "predictions/export.parquet").exists():
        return
    rows, splits = read_table(file), run.summary["stages"]["export"]
    figures = splits[split := "test" if "test" in splits else "valid"]
    verdict = _VERDICT + _NO_LABELS * figures["from_replies"]
    yield from (
        tag("h2", "The exported producer"),
        tag("p", verdict.format(split=split, simple=rows[0]["simple"], **figures)),
    )
    for title, examples in won_and_lost(rows, _EXAMPLES).items():
        lines = ([_lately(row["history"]), row["query"], row["mrr"], row["simple_mrr"]] for row in examples)
        yield from (
            tag("h3", title),
            table(("latest history", "query", "reciprocal rank", "the simple query's"), lines),
        )


def rollouts(run: Record) -> Iterator[Html]:
    for folder in sorted(run.folder.glob("stages/*/*/rollouts")):
        if not (files := sorted(folder.glob("*.parquet"))):
            continue
        rows = migration.rollout_rows(read_table(files[-1]))
        columns = [name for name in rows[0] if _COLUMNS.fullmatch(name) and any(row[name] for row in rows)]
        yield tag("h2", f"Episodes at the end of {folder.parent.parent.name}")
        for _, group in islice(groupby(rows, lambda row: row["group"]), _EXAMPLES):
            lines = [
                [r["episode"], _lately(r["history"]), *(r[name] for name in columns), r.get("ending")] for r in group
            ]
            yield table(("episode", "latest history", *columns, "ending"), lines)


def times(run: Record) -> Iterator[Html]:
    total = sum(task["seconds"] for task in run.tasks.values()) or 1
    yield tag("h2", "Where the time went")
    yield tag("p", "A task from the cache shows the time that it first took.")
    yield table(
        ("task", "seconds", "share"),
        (
            [name, f"{task['seconds']:,.1f}", tag("meter", value=task["seconds"], max=total)]
            for name, task in run.tasks.items()
        ),
    )
