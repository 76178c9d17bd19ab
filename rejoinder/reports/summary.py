"""The figures of a summary that are shown first."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Cells(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def headlines(summary: Mapping[str, Any]) -> list[str]:
    present = {name for splits in summary["stages"].values() for metrics in splits.values() for name in metrics}
    return [name for name in (*summary["headlines"], "custom_reward") if name in present]


def stage_table(summary: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    names = headlines(summary)
    rows = [
        [stage, split, *(splits[split].get(name) for name in names)]
        for split in ("valid", "test", "whole_test")
        for stage, splits in summary["stages"].items()
        if split in splits and stage != "ranking"
    ]
    return ["stage", "split", *names], rows
