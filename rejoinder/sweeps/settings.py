"""A sweep's file: a run's settings, with `sweep:` for the search and `space:` for what it varies."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from rejoinder.errors import RejoinderError
from rejoinder.extras import require_papers
from rejoinder.recipes.catalogue import find_recipe, resolve
from rejoinder.runs.settings import RunSettings
from rejoinder.settings import Settings, flatten, read_yaml, validate


class SearchSettings(Settings):
    metric: str = ""
    """What to optimise, as `STAGE.valid.METRIC`. Perplexity is minimised, and the others are maximised."""
    search: Literal["grid", "random", "optuna"] = "grid"
    """`grid` tries every combination."""
    trials: PositiveInt = 16
    """For `random` and `optuna`."""
    asha: bool = False
    """Stop trials that lag at the validations of the metric's stage."""
    asha_factor: int = Field(2, ge=2)
    """One in this many trials goes on at each rung."""
    concurrent: PositiveInt | None = None
    """Most trials at a time. Default: as many as fit, and four for `optuna`."""


class Range(Settings):
    low: int | float = 0
    high: int | float = 0
    step: PositiveInt | PositiveFloat | None = None
    log: bool = False

    def values(self) -> list[int | float]:
        assert self.step
        return [
            round(self.low + at * self.step, 12) for at in range(int((self.high - self.low) / self.step + 1e-9) + 1)
        ]


@dataclass(frozen=True)
class Sweep:
    search: SearchSettings
    space: dict[str, list[Any] | Range]
    fixed: dict[str, Any]
    """The settings that all trials share, as dotted keys."""

    @property
    def mode(self) -> str:
        return "min" if self.search.metric.endswith("perplexity") else "max"

    def settings(self, choice: Mapping[str, Any] | None = None) -> RunSettings:
        return resolve(self.fixed | dict(choice or {}), Path())


def _dimension(key: str, entry: Any, grid: bool) -> list[Any] | Range:
    if key.startswith("resources.") or key in ("recipe", "preset"):
        raise RejoinderError(f"space: {key} must be the same in every trial.")
    if isinstance(entry, list) and entry:
        return entry
    if not isinstance(entry, dict):
        raise RejoinderError(f"space: {key} must be a list of values, or a range with `low` and `high`.")
    span = validate(Range, entry)
    if span.high <= span.low or (span.log and (span.low <= 0 or span.step)):
        raise RejoinderError(
            f"space: {key} needs `low` under `high`. With `log`, it needs a positive `low` and no `step`."
        )
    if grid and not span.step:
        raise RejoinderError(f"space: a grid needs a `step` for {key}.")
    return span.values() if span.step else span


def load_sweep(source: str, overrides: Mapping[str, Any]) -> Sweep:
    """Every value in the space is checked here, before any trial starts."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise RejoinderError(f"{source}: no such file.")
    tree = read_yaml(path)
    entries = tree.pop("space", None)
    if not isinstance(entries, dict) or not entries:
        raise RejoinderError(f"{source} needs a `space:` of the settings to vary.")
    flat = flatten(tree) | dict(overrides)
    search = validate(SearchSettings, {key[6:]: flat.pop(key) for key in list(flat) if key.startswith("sweep.")})
    entries |= {key[6:]: flat.pop(key) for key in list(flat) if key.startswith("space.")}
    # A setting given on the command line is fixed, and no longer searched.
    space = {
        key: _dimension(key, entry, search.search == "grid") for key, entry in entries.items() if key not in overrides
    }
    if not space:
        raise RejoinderError("Every setting in the space was given a value, so there is nothing to search.")
    base = resolve(flat, path.parent)
    sweep = Sweep(search, space, flatten(base.model_dump(mode="json")))
    for key, dimension in space.items():
        for value in (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension:
            sweep.settings({key: value})
    recipe = find_recipe(base.recipe)
    stages = tuple(stage for stage in recipe.stages if sweep.fixed.get(f"{stage}.enabled", True))
    allowed = [f"{stage}.valid.{name}" for stage in stages for name in recipe.metrics if base.measures(name)]
    allowed += [f"{stages[-1]}.valid.custom_reward"] * bool(base.custom_reward.function)
    if search.metric not in allowed:
        raise RejoinderError(f"sweep.metric must be one of {', '.join(allowed)}. Test data never chooses settings.")
    if re.search("bleu|rouge", search.metric):
        require_papers(f"sweep.metric={search.metric}")
    if search.asha and search.metric in ("supervised.valid.reward", "supervised.valid.custom_reward"):
        raise RejoinderError(f"sweep.asha cannot stop a trial early by {search.metric}: it is known only at the end.")
    return sweep
