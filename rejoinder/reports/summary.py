"""The figures of a summary that are shown first."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

RIVALS = ("few_shot", "last_utterance", "frequent_words")
"""Stages that measure another way to do the job, which training did not start from."""


class Cells(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def headlines(summary: Mapping[str, Any]) -> list[str]:
    present = [name for splits in summary["stages"].values() for metrics in splits.values() for name in metrics]
    patterns = (*summary["headlines"], "custom_reward")
    return list(dict.fromkeys(name for pattern in patterns for name in present if re.fullmatch(pattern, name)))


def stage_table(summary: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    names = headlines(summary)
    rows = [
        [stage, split, *(splits[split].get(name) for name in names)]
        for split in ("valid", "test", "whole_test")
        for stage, splits in summary["stages"].items()
        if split in splits and stage != "ranking"
    ]
    return ["stage", "split", *names], rows


def won_and_lost(rows: Sequence[Mapping[str, Any]], count: int) -> dict[str, list[Mapping[str, Any]]]:
    """Return the turns on which a producer gained the most over the simple query, and those on which it lost most."""
    ranked = sorted((row for row in rows if row.get("gain")), key=lambda row: -row["gain"])
    return {
        "Won": [row for row in ranked[:count] if row["gain"] > 0],
        "Lost": [row for row in ranked[::-1][:count] if row["gain"] < 0],
    }
