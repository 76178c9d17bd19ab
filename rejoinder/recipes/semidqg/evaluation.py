"""Queries from the samplers, and how close they come to the labels. Scores run from 0 to 100."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from rejoinder.actors.pool import Pool
from rejoinder.actors.weights import Version
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.data.words import mostly_chinese
from rejoinder.extras import PAPERS
from rejoinder.policies.episodes import Groups, outputs_of, steps_of
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.rewards.similarity import best_f1, rouge
from rejoinder.runs.job import CHUNK, Metrics, map_chunks
from rejoinder.runs.progress import progress
from rejoinder.search.recall import Search, finds

Rows = list[dict[str, Any]]


class Measured(NamedTuple):
    metrics: Metrics
    rows: Rows
    """For each turn, what was predicted, and its own `f1` and the like. Paired intervals are made from these."""

    def joined(self, other: "Measured", prefix: str = "") -> "Measured":
        """Return this measurement together with another of the same turns."""
        rows = [a | {prefix + name: b[name] for name in b} for a, b in zip(self.rows, other.rows, strict=True)]
        return Measured(self.metrics | {prefix + name: value for name, value in other.metrics.items()}, rows)


def averaged(rows: Rows) -> Measured:
    """Return the mean of each column of numbers. None is a turn that does not count."""
    columns = {name: [row[name] for row in rows if row[name] is not None] for name in rows[0]}
    return Measured({name: fmean(values) for name, values in columns.items() if values}, rows)


@dataclass
class Predictor:
    """QP or RA in a pool."""

    pool: Pool
    model: Part
    weights: Version | None = None
    with_response: bool = False

    def __call__(self, turns: Sequence[Turn], count: int = 1, name: str = "evaluating") -> Groups:
        def submit(_: int, chunk: list[Turn]) -> Future[Groups]:
            weights = {str(self.model.weights): self.weights} if self.weights else {}
            return self.pool.submit(QueryProducer.answer, self.model, chunk, count, self.with_response, weights=weights)

        return map_chunks(name, "turns", turns, CHUNK, self.pool, submit)


def _overlap(queries: Sequence[str], references: Sequence[Sequence[str]]) -> Metrics:
    from sacrebleu import BLEU

    metrics = {}
    tokenize = "zh" if mostly_chinese([golds[0] for golds in references]) else "13a"
    streams = [[golds[at % len(golds)] for golds in references] for at in range(max(map(len, references)))]
    for order in (1, 2):
        bleu = BLEU(lowercase=True, force=True, max_ngram_order=order, tokenize=tokenize)
        metrics[f"bleu{order}"] = bleu.corpus_score(queries, streams).score
    pairs = list(zip(queries, references, strict=True))
    for kind in ("rouge1", "rouge2", "rougeL"):
        metrics[kind] = 100 * fmean(max(rouge(query, gold, kind) for gold in golds) for query, golds in pairs)
    return metrics


def measure(queries: Sequence[str], references: Sequence[Sequence[str]]) -> Measured:
    """F1 and ROUGE take each turn's best reference. BLEU is over the corpus. Only F1 counts turns with no search."""
    pairs = list(zip(queries, references, strict=True))
    rows: Rows = [{"query": query, "f1": 100 * best_f1(query, golds)} for query, golds in pairs]
    metrics = {"f1": fmean(row["f1"] for row in rows)}
    if PAPERS and (searched := [(query, golds) for query, golds in pairs if golds]):
        metrics |= _overlap(*zip(*searched, strict=True))
    if needless := [query for query, golds in pairs if not golds]:
        right = needless.count("")
        metrics["abstain_precision"] = 100 * right / max(1, list(queries).count(""))
        metrics["abstain_recall"] = 100 * right / len(needless)
    return Measured(metrics, rows)


def evaluate(predict: Predictor, turns: Sequence[Turn]) -> Measured:
    """Measure the greedy queries."""
    steps = steps_of(group[0] for group in predict(turns))
    metrics, rows = measure([step.output.text for step in steps], [turn.queries for turn in turns])
    return Measured({**metrics, "truncated": fmean(step.notes["truncated"] for step in steps)}, rows)


def recall(search: Search, turns: Sequence[Turn], first: Sequence[str], beams: Groups | None = None) -> Measured:
    """Recall@1 of each turn's `first` query. With `beams`, Recall@3 of that query and the best two others."""
    rows: Rows = []
    with progress("searching", len(turns), "turns") as advance:
        for at, (turn, query) in enumerate(zip(turns, first, strict=True)):
            tried = {"recall1": [query]}
            if beams:
                tried["recall3"] = list(dict.fromkeys([query, *(each.text for each in outputs_of(beams[at]))]))[:3]
            titles = turn.queries
            rows.append({name: 100.0 * finds(search, tried[name], titles) if titles else None for name in tried})
            advance(1)
    return averaged(rows)


def evaluate_recall(search: Search, predict: Predictor, turns: Sequence[Turn], greedy: Measured) -> Measured:
    return recall(search, turns, [row["query"] for row in greedy.rows], predict(turns, 3, "evaluating beams"))
