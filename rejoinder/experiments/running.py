"""Make the runs of an experiment, or of one preset, for each seed. They share stages through the cache."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rejoinder.errors import RejoinderError
from rejoinder.experiments.plan import Row, load_plan
from rejoinder.extras import require_papers
from rejoinder.recipes.catalogue import resolve
from rejoinder.recipes.training import train_with
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.files import read_json, write_json
from rejoinder.runs.settings import RunSettings
from rejoinder.settings import flatten, validate

PLAN_FILE = "experiment.json"
_log = logging.getLogger(__name__)


def parse_seeds(text: str) -> list[int]:
    try:
        return list(dict.fromkeys(int(seed) for seed in text.split(",")))
    except ValueError:
        raise RejoinderError(f"--seeds takes numbers such as 0,1,2, not `{text}`.") from None


def folder_for_runs(out: str) -> Path:
    if "://" in out:
        raise RejoinderError("For several runs, --out must be a folder on this machine: the tables are made from it.")
    if ((folder := Path(out).expanduser()) / "run.json").exists():
        raise RejoinderError(f"{out} holds a single run. Choose another --out.")
    return folder


def run_seeds(
    settings: RunSettings, seeds: Sequence[int], folder: Path, local: bool, address: str | None, key: str = "seed"
) -> None:
    for seed in seeds:
        _log.info("%s, seed %d", folder.name, seed)
        seeded = validate(type(settings), flatten(settings.model_dump()) | {key: seed})
        train_with(seeded, str(folder / f"seed-{seed}"), local, address)


def comparison_file(run: Path, versus: str) -> Path:
    return run / "comparisons" / f"{versus}.json"


class Experiment:
    def __init__(self, source: str, overrides: Mapping[str, Any], tables: Sequence[str], folder: Path) -> None:
        """With the runs that these tables need, or that all do. Every run's settings are checked before any starts."""
        require_papers("An experiment")
        self.plan, home = load_plan(source)
        if unknown := set(tables) - self.plan.tables.keys():
            raise RejoinderError(f"There is no table {unknown.pop()}. The tables are {', '.join(self.plan.tables)}.")
        if self.plan.seed_setting in overrides:
            raise RejoinderError("Give seeds with --seeds.")
        self.folder, self.rows = folder, self.plan.rows(tables)
        judge = {key.removeprefix("judge."): value for key, value in overrides.items() if key.startswith("judge.")}
        self.judge = validate(JudgeSettings, judge)
        given = {key: value for key, value in overrides.items() if key != "preset" and not key.startswith("judge.")}
        preset = {"preset": overrides.get("preset", self.plan.preset)}
        needed = {name for row in self.rows for name in (row.run, row.versus)}
        self.runs = {
            name: resolve(preset | flatten(own) | given, home) for name, own in self.plan.runs.items() if name in needed
        }
        if (folder / PLAN_FILE).exists() and not {"preset", "runs", "tables"} <= set(read_json(folder / PLAN_FILE)):
            raise RejoinderError(f"{folder / PLAN_FILE} was not made by Rejoinder. Choose another --out.")
        write_json(folder / PLAN_FILE, self.plan.model_dump(mode="json"))

    def run(self, seeds: Sequence[int], local: bool, address: str | None) -> None:
        for name, settings in self.runs.items():
            run_seeds(settings, seeds, self.folder / name, local, address, self.plan.seed_setting)
        for seed in seeds:
            for row in self.rows:
                if row.versus:
                    self.compare(row, seed)

    def compare(self, row: Row, seed: int) -> None:
        first, second = (self.folder / str(name) / f"seed-{seed}" for name in (row.run, row.versus))
        if (file := comparison_file(first, str(row.versus))).exists():
            return
        from rejoinder.recipes.weasul.comparison import Arena

        _log.info("%s against %s, seed %d", row.run, row.versus, seed)
        settings = self.runs[str(row.versus)]
        arena = Arena(
            second, None, getattr(settings, "starters", 0), settings.data, self.judge, settings.pool_precision
        )
        write_json(file, arena.compare(first, second, seed))
