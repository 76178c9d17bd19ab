"""What a report shows of a run, from the files that the run has written so far."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from rejoinder.reports.summary import won_and_lost
from rejoinder.runs import migration
from rejoinder.runs.files import check_format, read_json, read_table

Rows = list[dict[str, Any]]

EXAMPLES = 6
_CURVES = {
    "valid": "f1|perplexity|mrr|(.+_)?reward",
    "train": "(.+_)?reward|(.+_)?loss|advantage|kl|entropy|no_signal|.+_share|bad_calls|tool_errors|tool_timeouts",
}
_COLUMNS = re.compile(
    "output|.*reward|bonus|advantage|kl|entropy|relevance|coherence|flow|category|form|proposed|trained"
)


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

    def table(self, name: str) -> Rows:
        """Return the rows of one of the run's Parquet files, or none if it has no such file."""
        return read_table(file) if (file := self.folder / f"{name}.parquet").exists() else []

    def curves(self) -> Iterator[tuple[str, list[tuple[float, float]]]]:
        """Yield each curve's title and points. A training figure is shown step by step, where the task kept that."""
        for task, record in self.tasks.items():
            history = record["result"].get("history", [])
            for split, wanted in _CURVES.items():
                entries = (split == "train" and record["result"].get("trace")) or history
                if split == "valid" and len(entries) < 2:  # One figure makes no curve, and the stages' table has it.
                    continue
                for name in dict.fromkeys(
                    name for each in entries for name in each[split] if re.fullmatch(wanted, name)
                ):
                    yield f"{task}: {split} {name}", [(e["step"], e[split][name]) for e in entries if name in e[split]]

    def won_and_lost(self) -> dict[str, Any]:
        return won_and_lost(rows, EXAMPLES) if (rows := self.table("predictions/export")) else {}

    def rollouts(self) -> Iterator[tuple[str, list[str], list[Rows]]]:
        """Yield each stage that sampled, the columns that it filled, and the first groups of its last batch."""
        for folder in sorted(self.folder.glob("stages/*/*/rollouts")):
            if files := sorted(folder.glob("*.parquet")):
                rows = migration.rollout_rows(read_table(files[-1]))
                columns = [name for name in rows[0] if _COLUMNS.fullmatch(name) and any(row[name] for row in rows)]
                groups = islice(groupby(rows, lambda row: row["group"]), EXAMPLES)
                yield folder.parent.parent.name, columns, [list(group) for _, group in groups]
