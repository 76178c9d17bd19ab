"""How well queries retrieve, beside the simple queries that need no training."""

import logging
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.query.forms import SIMPLE, simple_query
from rejoinder.recipes.semidqg.evaluation import Measured, averaged
from rejoinder.recipes.semidqg.rag.data import relevant
from rejoinder.recipes.semidqg.rag.index import Index
from rejoinder.reports.statistics import paired_interval
from rejoinder.rewards.retrieval import WANTED, ranking_figures

_log = logging.getLogger(__name__)


def wanted(turn: Turn) -> dict[str, float]:
    return (turn.extra or {})[WANTED]


class Benchmark:
    """Turns to measure on. Those with no label count only if their reply matches a passage at least `least_match`."""

    def __init__(self, name: str, index: Index, turns: Sequence[Turn], least_match: float) -> None:
        labelled, matches = index.label(turns)
        least_match = min(least_match, float(np.quantile(np.minimum(matches, 1), 0.8)))
        self.index, self.turns = (
            index,
            [turn for turn, match in zip(labelled, matches, strict=True) if match >= least_match],
        )
        if not any(map(wanted, self.turns)):
            raise RejoinderError(f"No turn of the {name} data needs a search, so retrieval cannot be measured on it.")
        self.from_replies = not any(map(relevant, self.turns))
        if self.from_replies:
            _log.warning(
                "The %s data has no `relevant` ids, so the passages that its replies match count as right.", name
            )

    def _rows(self, queries: Sequence[str]) -> Measured:
        found = self.index.find(
            [query if wanted(turn) else "" for turn, query in zip(self.turns, queries, strict=True)]
        )
        skips, rows = not all(map(wanted, self.turns)), list[dict[str, Any]]()
        for turn, query, ids in zip(self.turns, queries, found, strict=True):
            figures = ranking_figures(ids, wanted(turn)) if wanted(turn) else dict.fromkeys(("mrr", "ndcg", "recall"))
            rows.append(figures | {"search_accuracy": float(bool(query) == bool(wanted(turn))) if skips else None})
        return averaged(rows)

    @cached_property
    def simple(self) -> dict[str, Measured]:
        return {name: self._rows([simple_query(name, turn) for turn in self.turns]) for name in SIMPLE}

    @property
    def best_simple(self) -> str:
        return max(SIMPLE, key=lambda name: self.simple[name].metrics["mrr"])

    def measure(self, queries: Sequence[str]) -> Measured:
        """Measure a query for each turn.

        `gain` is in MRR, over the simple query that is best on these turns. Intervals are 95%, over dialogues.
        """
        (metrics, own), rival, rows = self._rows(queries), self.best_simple, []
        for turn, query, row, other in zip(self.turns, queries, own, self.simple[rival].rows, strict=True):
            place = {"dialogue": str(turn.dialogue), "turn": turn.position, "labels": list(wanted(turn))}
            gain = row["mrr"] - other["mrr"] if wanted(turn) else None
            history = [message.text for message in turn.history(2)]
            rows.append(
                {
                    **place,
                    "history": history,
                    "query": query,
                    **row,
                    "simple": rival,
                    "simple_mrr": other["mrr"],
                    "gain": gain,
                }
            )
        searched = [row for row in rows if row["mrr"] is not None]
        metrics["gain"] = fmean(row["gain"] for row in searched)
        for name in ("mrr", "ndcg", "recall", "gain"):
            interval = paired_interval([row[name] for row in searched], [row["dialogue"] for row in searched])
            metrics[f"{name}_low"], metrics[f"{name}_high"] = interval
        shares = {"won": fmean(row["gain"] > 0 for row in searched), "lost": fmean(row["gain"] < 0 for row in searched)}
        return Measured(metrics | shares | {"turns": len(searched), "from_replies": int(self.from_replies)}, rows)

    def measure_simple(self, name: str) -> Measured:
        return self.measure([simple_query(name, turn) for turn in self.turns])
