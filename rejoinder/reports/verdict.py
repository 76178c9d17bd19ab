"""Whether a run's model beat its baselines, and by how much."""

from collections import Counter
from typing import Any, NamedTuple

from rejoinder.reports.record import Record
from rejoinder.reports.statistics import paired_interval
from rejoinder.reports.summary import RIVALS, headlines

_ASIDE = ("ranking", "user")
"""Stages that measure something other than the model."""
_MIDWAY = "pseudo_label"
"""A stage of the method itself, which is shown after the baselines."""
_NAMES = {
    "base": "the untrained model",
    "few_shot": "a prompted model",
    "last_utterance": "the last utterance",
    "frequent_words": "the history's most frequent words",
}


class Margin(NamedTuple):
    baseline: str
    theirs: float
    gain: float
    interval: tuple[float, float] | None

    @property
    def outcome(self) -> str:
        if not self.gain:
            return "equals"
        if not self.interval:
            return "scores above" if self.gain > 0 else "scores below"
        low, high = self.interval
        return "beats" if low > 0 else "loses to" if high < 0 else "is not clearly different from"


class Verdict(NamedTuple):
    measure: str
    split: str
    ours: float
    margins: list[Margin]
    """The strongest baseline comes first."""
    notes: list[str]


def _of_retrieval(run: Record) -> Verdict:
    splits = run.summary["stages"]["export"]
    found, simple = (
        splits[split := "test" if "test" in splits else "valid"],
        run.table("predictions/export")[0]["simple"],
    )
    interval = found["gain_low"], found["gain_high"]
    margin = Margin(f"the best simple query ({simple})", found["mrr"] - found["gain"], found["gain"], interval)
    notes = [f"Of {found['turns']:,} turns, it won {found['won']:.0%} and lost {found['lost']:.0%}."]
    if found["from_replies"]:
        notes.append("Those turns have no labels, so the passages that their replies match count as right.")
    return Verdict("MRR@10", split, found["mrr"], [margin], notes)


def _by_item(run: Record, stage: str, split: str, measure: str) -> dict[tuple[Any, ...], float]:
    """Return the figure of each measured turn or episode. A key begins with its dialogue."""
    if rows := run.table(f"predictions/{stage}"):
        return {(row["dialogue"], at): row[measure] for at, row in enumerate(rows) if row.get(measure) is not None}
    totals = Counter[Any]()
    for row in run.table(f"stages/{stage}/figures/{split}") if measure == "reward" else ():
        totals[row["dialogue"], row["group"]] += row["reward"]
    return dict(totals)


def verdict(run: Record) -> Verdict | None:
    """Set the last stage against each other one, on test data if all of them have some."""
    if "export" in run.summary["stages"] and run.table("predictions/export"):
        return _of_retrieval(run)
    stages = {name: splits for name, splits in run.summary["stages"].items() if name not in _ASIDE}
    split = "test" if all("test" in splits for splits in stages.values()) else "valid"
    figures = {name: splits.get(split, {}) for name, splits in stages.items()}
    last = next((name for name in reversed(stages) if name not in RIVALS), "")
    shown = [name for name in headlines(run.summary) if name in figures.get(last, {})]
    if not (measure := "reward" if "reward" in shown else next((name for name in shown if name != "perplexity"), "")):
        return None
    ours, own_items, margins, notes = figures.pop(last), _by_item(run, last, split, measure), [], []
    for name, theirs in sorted(figures.items(), key=lambda each: (each[0] == _MIDWAY, -each[1].get(measure, 0))):
        if measure in theirs:
            items, interval = _by_item(run, name, split, measure), None
            if items and items.keys() == own_items.keys():
                interval = paired_interval([own_items[key] - items[key] for key in items], [key[0] for key in items])
            label = _NAMES.get(name, f"the {name.replace('_', ' ')} stage")
            margins.append(Margin(label, theirs[measure], ours[measure] - theirs[measure], interval))
        if "perplexity" in theirs and "perplexity" in ours:
            notes.append(
                f"Perplexity, where lower is better, went from {theirs['perplexity']:.4g} to {ours['perplexity']:.4g}."
            )
    if measure == "reward" and any(run.rollouts()):
        notes.append("Training aimed at this same reward, so read some conversations too.")
    return Verdict(measure, split, ours[measure], margins, notes)
