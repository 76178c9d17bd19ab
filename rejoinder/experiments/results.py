"""The figures that a table's rows name, from run folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rejoinder.experiments.plan import Row, Table
from rejoinder.experiments.running import comparison_file
from rejoinder.runs import migration
from rejoinder.runs.files import check_format, read_json, read_table
from rejoinder.settings import flatten


class Result(NamedTuple):
    folder: Path
    summary: dict[str, Any]

    def comparison(self, row: Row) -> dict[str, Any]:
        file = comparison_file(self.folder, row.versus or "")
        return read_json(file) if file.exists() else {}

    def figure(self, row: Row, name: str) -> float | None:
        split, metric = name.split(".", 1)
        if split == "judge":
            return flatten(self.comparison(row)).get(metric)
        return self.summary["stages"][row.stage].get(split, {}).get(row.prefix + metric)

    def by_turn(self, row: Row, name: str) -> dict[tuple[Any, ...], float]:
        split, metric = name.split(".", 1)
        file, stage = self.folder / "predictions" / f"{row.stage}.parquet", self.summary["stages"][row.stage]
        if not file.exists() or split != ("test" if "test" in stage else "valid"):
            return {}
        return {
            (each["dialogue"], at, tuple(each["labels"])): value
            for at, each in enumerate(read_table(file))
            if (value := each.get(row.prefix + metric)) is not None
        }


Seeds = dict[str, Result]


def find_results(folder: Path) -> Seeds:
    """A run, or the runs of its seeds."""
    found = {}
    for each in [folder, *sorted(folder.glob("seed-*"))]:
        if (each / "summary.json").exists():
            check_format(record := read_json(each / "run.json"), each)
            seed = each.name.removeprefix("seed-") if each != folder else str(record["settings"]["seed"])
            found[seed] = Result(each, migration.summary(read_json(each / "summary.json")))
    return found


def with_shared_seeds(table: Table, runs: Mapping[str, Seeds]) -> list[tuple[Row, list[Result]]]:
    """Return each row with its results, for only the seeds that every measured row has."""
    having = [
        {seed: result for seed, result in runs.get(row.run or "", {}).items() if row.stage in result.summary["stages"]}
        for row in table.rows
    ]
    shared = sorted(set.intersection(*(set(seeds) for seeds in having if seeds))) if any(having) else []
    return [
        (row, [seeds[seed] for seed in shared or seeds if seeds]) for row, seeds in zip(table.rows, having, strict=True)
    ]


def values_of(row: Row, results: Sequence[Result], name: str) -> list[float]:
    return [value for result in results if (value := result.figure(row, name)) is not None]
