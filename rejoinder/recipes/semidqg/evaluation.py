"""Queries from the samplers, and how close they come to the labels. Scores run from 0 to 100."""

from collections.abc import Sequence
from statistics import fmean

from rejoinder.actors.pool import Pool
from rejoinder.actors.query_workers import Sampled, Sampler
from rejoinder.actors.weights import Version
from rejoinder.data.records import Turn
from rejoinder.policies.interface import Decoding
from rejoinder.rewards.similarity import rouge, unigram_f1
from rejoinder.runs.job import Metrics, map_chunks

CHUNK = 128
"""Turns in one call. They are batched by length within it."""


def predict(
    name: str, samplers: Pool, turns: Sequence[Turn], weights: Version | None, with_response: bool, count: int = 1
) -> list[Sampled]:
    parts = map_chunks(
        name,
        "turns",
        turns,
        CHUNK,
        samplers,
        lambda _, chunk: samplers.submit(Sampler.sample, chunk, weights, Decoding(count), with_response),
    )
    return [sampled for part in parts for sampled in part]


def query_metrics(queries: Sequence[str], references: Sequence[Sequence[str]]) -> Metrics:
    """F1 and ROUGE take each turn's best reference and average over turns. BLEU is over the corpus."""
    from sacrebleu import BLEU

    pairs = list(zip(queries, references, strict=True))
    metrics = {"f1": 100 * fmean(max(unigram_f1(query, gold) for gold in golds) for query, golds in pairs)}
    chinese = fmean(any("\u4e00" <= character <= "\u9fff" for character in golds[0]) for golds in references) > 0.5
    streams = [[golds[at % len(golds)] for golds in references] for at in range(max(map(len, references)))]
    for order in (1, 2):
        bleu = BLEU(lowercase=True, force=True, max_ngram_order=order, tokenize="zh" if chinese else "13a")
        metrics[f"bleu{order}"] = bleu.corpus_score(queries, streams).score
    for kind in ("rouge1", "rouge2", "rougeL"):
        metrics[kind] = 100 * fmean(max(rouge(query, gold, kind) for gold in golds) for query, golds in pairs)
    return metrics


def evaluate(samplers: Pool, turns: Sequence[Turn], weights: Version | None, with_response: bool = False) -> Metrics:
    """Of greedy queries."""
    predicted = predict("evaluating", samplers, turns, weights, with_response)
    metrics = query_metrics([each.candidates[0].text for each in predicted], [turn.queries for turn in turns])
    return {**metrics, "truncated": fmean(each.truncated for each in predicted)}
