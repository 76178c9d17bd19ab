"""Stage 2's labels: who writes them, and which are kept."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from rejoinder.data.records import Turn
from rejoinder.policies.engine.batching import score_in_batches
from rejoinder.policies.episodes import outputs_of
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg.stages import Labels, Model, Stages
from rejoinder.rewards.base_forms import base_form
from rejoinder.rewards.similarity import similarities_by
from rejoinder.runs.files import read_table, write_table
from rejoinder.runs.folder import Task
from rejoinder.runs.job import CHUNK, Metrics, map_chunks

_log = logging.getLogger(__name__)


def _predict(stages: Stages, model: Model, turns: Sequence[Turn], count: int) -> Task:
    """A task of its own, so that runs which differ only in how they select share it."""

    def compute(folder: Path) -> dict[str, Any]:
        predicted = stages.predictor(stages.weights(model), model.role)(
            turns, count, f"pseudo_label/{model.role} queries"
        )
        rows = [{"queries": [c.text for c in p], "score": p[0].mean_logprob} for p in map(outputs_of, predicted)]
        write_table(folder / "queries.parquet", rows)
        return {}

    inputs = [model.task.key, stages.unlabelled_key, len(turns), count]
    return stages.job.run.task(f"pseudo_label/{model.role}_queries", inputs, compute)


def _column(predicted: Task, name: str) -> list[Any]:
    return [row[name] for row in read_table(predicted.folder / "queries.parquet", [name])]


def _similarities(stages: Stages, pseudo: Sequence[str], others: Sequence[list[str]]) -> np.ndarray:
    """Eq. 2."""

    def submit(_: int, chunk: list[tuple[str, list[str]]]) -> Future[list[float]]:
        return stages.job.rewards.submit(
            similarities_by, stages.settings.pseudo_label.similarity, stages.sentences, chunk
        )

    pairs = list(zip(pseudo, others, strict=True))
    return np.array(map_chunks("pseudo_label/selection", "turns", pairs, 8 * CHUNK, stages.job.rewards, submit))


def _mean_logprobs(model: QueryProducer, with_response: bool, pairs: Sequence[tuple[Turn, str]]) -> list[float]:
    """Return Eq. 3 for each pair of a turn and a query."""
    sources = [source.tokens for source in model.input.sources([turn for turn, _ in pairs], with_response)]
    targets = [model.input.target(query) for _, query in pairs]
    logprobs = score_in_batches(model, sources, [[target] for target in targets]).tolist()
    return [logprob / len(target) for logprob, target in zip(logprobs, targets, strict=True)]


def _likelihoods(stages: Stages, judge: Model, turns: Sequence[Turn], pseudo: Sequence[str]) -> np.ndarray:
    weights = stages.weights(judge)

    def submit(_: int, chunk: list[tuple[Turn, str]]) -> Future[list[float]]:
        return stages.job.rewards.submit(
            _mean_logprobs, stages.judge, judge.role == "ra", chunk, weights={"ra": weights}
        )

    pairs = list(zip(turns, pseudo, strict=True))
    return np.array(map_chunks("pseudo_label/scoring", "turns", pairs, CHUNK, stages.job.rewards, submit))


def select(stages: Stages, qp: Model, ra: Model, base_forms: bool) -> tuple[Labels, Metrics]:
    settings = stages.settings.pseudo_label
    turns = stages.data.unlabelled[: settings.turns]
    by_qp = _predict(stages, qp, turns, settings.queries)
    by_teacher = by_qp if settings.teacher == "qp" else _predict(stages, ra, turns, 1)

    def compute(folder: Path) -> dict[str, Any]:
        pseudo, others = [queries[0] for queries in _column(by_teacher, "queries")], _column(by_qp, "queries")
        similarities = _similarities(stages, pseudo, others)
        kept = np.array([bool(query) or stages.data.abstains for query in pseudo])
        if settings.select == "similarity":
            kept &= similarities >= settings.threshold
        else:
            judge = qp if settings.select == "qp_probability" else ra
            own = judge.role == settings.teacher
            scores = np.array(_column(by_teacher, "score")) if own else _likelihoods(stages, judge, turns, pseudo)
            kept &= scores >= np.quantile(scores, 1 - settings.share)
        pseudo = [*map(base_form, pseudo, turns)] if base_forms else pseudo
        rows = [
            {"dialogue": str(turn.dialogue), "turn": turn.position, "history": [m.text for m in turn.history(8)]}
            | {
                "response": turn.response,
                "query": query,
                "qp_queries": compared,
                "similarity": similarity,
                "kept": keep,
            }
            for turn, query, compared, similarity, keep in zip(
                turns, pseudo, others, similarities.tolist(), kept.tolist(), strict=True
            )
        ]
        write_table(folder / "pseudo_labels.parquet", rows)
        return {"histogram": np.histogram(similarities, bins=10, range=(0, 1))[0].tolist()}

    how = settings.model_dump(include={"select", "share", "similarity", "threshold"})
    inputs = [by_qp.key, by_teacher.key, ra.task.key, how, stages.sentences_digest, base_forms]
    task = stages.job.run.task("pseudo_label/selection", inputs, compute)
    rows = read_table(task.folder / "pseudo_labels.parquet", ["query", "kept"])
    labelled = [
        turn.labelled_as((row["query"],) if row["query"] else ())
        for turn, row in zip(turns, rows, strict=True)
        if row["kept"]
    ]
    _log.info("pseudo_label: kept %d of %d pseudo queries", len(labelled), len(turns))
    if not labelled:
        bins = ", ".join(f"{at / 10:.1f}+: {count}" for at, count in enumerate(task.result["histogram"]))
        _log.warning(
            "No pseudo query reached pseudo_label.threshold=%g, so Stage 2 trains nothing. Turns by similarity: %s",
            *(settings.threshold, bins),
        )
    figures = {"turns": len(turns), "kept": len(labelled), "kept_share": len(labelled) / len(turns)}
    return Labels(task.key, labelled), figures
