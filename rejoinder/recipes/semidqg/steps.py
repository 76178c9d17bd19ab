"""The steps that SemiDQG's stages are made of, each a cached task on the runtime."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rejoinder.actors.query_workers import QueryRewardActor, Sampled, Sampler
from rejoinder.actors.weights import load_weights, under
from rejoinder.actors.worker import prepare_process
from rejoinder.data.records import Message, Turn
from rejoinder.policies.interface import Decoding
from rejoinder.policies.query_producer import QueryProducer
from rejoinder.recipes.exports import describe_export
from rejoinder.recipes.pretrained import folder_digest, gather_sentence_encoder, gather_seq2seq
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.evaluation import CHUNK, evaluate, predict
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.runs.checkpoint import Snapshot
from rejoinder.runs.files import read_arrays, read_table, write_table
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import WEIGHTS, Job, Metrics, map_chunks
from rejoinder.runs.settings import Schedule

ROLES = ("qp", "ra")
_log = logging.getLogger(__name__)


class Model(NamedTuple):
    role: str
    task: Task

    @property
    def f1(self) -> float:
        return self.task.result["valid"]["f1"]


class Labels(NamedTuple):
    key: str
    turns: Sequence[Turn]


def _row(turn: Turn) -> dict[str, Any]:
    history = [message.content for message in turn.history(limit=8)]
    return {"dialogue": str(turn.dialogue), "turn": turn.position, "history": history, "response": turn.response}


def _labelled_as(turn: Turn, query: str) -> Turn:
    return turn._replace(messages=(*turn.history(), Message("assistant", turn.response, (query,))))


class Steps:
    def __init__(self, job: Job, settings: SemiDqgSettings, data: Data, scratch: Path) -> None:
        self.job, self.settings, self.data, self.digests = job, settings, data, job.run.digests
        self.labelled = Labels(self.digests["data.train"], data.train)
        prepare_process()
        self.pretrained = scratch / "model"
        self.pretrained.mkdir()
        gather_seq2seq(settings.model, self.pretrained)
        folder, sentences, self.sentences_digest = job.runtime.share_folder(self.pretrained), None, None
        if settings.pseudo_label.enabled and settings.pseudo_label.similarity == "sbert":
            gather_sentence_encoder(settings.pseudo_label.sentence_encoder, scratch / "sentences")
            sentences = job.runtime.share_folder(scratch / "sentences")
            self.sentences_digest = folder_digest(scratch / "sentences")
        self.samplers, self.rewards = job.runtime.start_pools(
            (Sampler, folder, settings.input),
            (QueryRewardActor, folder, settings.input, sentences),
            settings.pool_precision,
        )
        build = partial(objectives.build, folder, settings.input, settings.dropout)
        job.runtime.train_with(build, settings.precision, settings.seed)
        self.foundation = [folder_digest(self.pretrained), settings.input, settings.dropout, self.digests["data.valid"]]

    def _training(self, role: str, start: Model | None, **rest: Any) -> Training:
        return Training(
            parts=[PART],
            start={PART: self.job.weights(start.task, PART)} if start else {},
            validate=lambda weights: evaluate(self.samplers, self.data.valid, weights[PART], role == "ra"),
            merit=lambda metrics: metrics["f1"],
            **rest,
        )

    def learn(self, stage: str, role: str, labels: Labels, schedule: Schedule, start: Model | None = None) -> Model:
        """Supervised training, from a model or from the pretrained one."""

        def objective(_: int, batch: list[int], *__: Any) -> Any:
            turns = [labels.turns[index] for index in batch]
            return partial(objectives.supervised, turns, role == "ra", schedule.learning_rate)

        training = partial(
            self._training, role, start, schedule=schedule, examples=len(labels.turns), objective=objective
        )
        inputs = [self.foundation, labels.key, schedule, start and start.task.key]
        return Model(role, fit(self.job, f"{stage}/{role}", inputs, training))

    def _predict_unlabelled(self, model: Model, turns: Sequence[Turn], count: int) -> tuple[str, list[list[str]]]:
        """A task of its own, so that runs which differ only in how they select share it."""

        def compute(folder: Path) -> dict[str, Any]:
            weights = self.job.weights(model.task, PART)
            predicted = predict(
                f"pseudo_label/{model.role} queries", self.samplers, turns, weights, model.role == "ra", count
            )
            write_table(folder / "queries.parquet", [{"queries": [c.text for c in p.candidates]} for p in predicted])
            return {}

        inputs = [model.task.key, self.digests["data.unlabeled"], len(turns), count]
        task = self.job.run.task(f"pseudo_label/{model.role}_queries", inputs, compute)
        return task.key, [row["queries"] for row in read_table(task.folder / "queries.parquet")]

    def select_pseudo_labels(self, qp: Model, ra: Model) -> tuple[Labels, Metrics]:
        """Eq. 2."""
        settings = self.settings.pseudo_label
        turns = self.data.unlabelled[: settings.turns]
        qp_key, predicted = self._predict_unlabelled(qp, turns, settings.queries)
        ra_key, pseudo = self._predict_unlabelled(ra, turns, 1)
        pairs = [(query, others) for (query,), others in zip(pseudo, predicted, strict=True)]

        def compute(folder: Path) -> dict[str, Any]:
            def submit(_: int, chunk: list[tuple[str, list[str]]]) -> Future[list[float]]:
                return self.rewards.submit(QueryRewardActor.similarities, chunk, settings.similarity)

            scores = np.concatenate(
                map_chunks("pseudo_label/selection", "turns", pairs, 8 * CHUNK, self.rewards, submit)
            )
            rows = [
                {**_row(turn), "query": query, "qp_queries": others, "similarity": score}
                | {"kept": bool(query) and score >= settings.threshold}
                for turn, (query, others), score in zip(turns, pairs, scores.tolist(), strict=True)
            ]
            write_table(folder / "pseudo_labels.parquet", rows)
            return {"histogram": np.histogram(scores, bins=10, range=(0, 1))[0].tolist()}

        inputs = [qp_key, ra_key, settings.similarity, settings.threshold, self.sentences_digest]
        task = self.job.run.task("pseudo_label/selection", inputs, compute)
        rows = read_table(task.folder / "pseudo_labels.parquet", ["query", "kept"])
        kept = [_labelled_as(turn, row["query"]) for turn, row in zip(turns, rows, strict=True) if row["kept"]]
        _log.info("pseudo_label: kept %d of %d pseudo queries", len(kept), len(turns))
        if not kept:
            bins = ", ".join(f"{at / 10:.1f}+: {count}" for at, count in enumerate(task.result["histogram"]))
            _log.warning(
                "No pseudo query reached pseudo_label.threshold=%g, so Stage 2 trains nothing. Turns by similarity: %s",
                *(settings.threshold, bins),
            )
        return Labels(task.key, kept), {"turns": len(turns), "kept": len(kept), "kept_share": len(kept) / len(turns)}

    def reinforce(self, qp: Model, ra: Model) -> Model:
        settings = self.settings.reinforce
        turns = self.data.unlabelled[: settings.turns]

        def prepare() -> Training:
            judge, first = (
                self.job.weights(ra.task, PART),
                None if settings.refresh else self.job.weights(qp.task, PART),
            )

            def launch(examples: list[int], weights: Snapshot, seed: int) -> Future[list[Sampled]]:
                chunk = [turns[index] for index in examples]
                decoding = Decoding(settings.candidates, settings.search == "sample", seed=seed)
                sampled = self.samplers.submit(Sampler.sample, chunk, first or weights[PART], decoding)
                return self.rewards.submit(QueryRewardActor.reward, chunk, sampled, judge, settings.reward)

            def objective(_: int, __: list[int], chunks: list[list[Sampled]], seed: int) -> Any:
                return partial(objectives.reinforce, [each for chunk in chunks for each in chunk], settings, seed)

            def rows(examples: list[int], chunks: list[list[Sampled]]) -> list[dict[str, Any]]:
                return [
                    {**_row(turns[index]), "query": each.text, "logprob": each.logprob, "cut_off": each.cut_off}
                    | {"reward": reward}
                    for index, turn in zip(examples, (turn for chunk in chunks for turn in chunk), strict=True)
                    for each, reward in zip(turn.candidates, turn.rewards, strict=True)
                ]

            sampling = Sampling(self.settings.overlap, launch, rows)
            return self._training(
                "qp", qp, schedule=settings, examples=len(turns), objective=objective, sampling=sampling
            )

        inputs = [qp.task.key, ra.task.key, self.digests["data.unlabeled"], settings, self.settings.overlap]
        return Model("qp", fit(self.job, "reinforce/qp", inputs, prepare))

    def better(self, trained: Model, given: Model) -> Model:
        if self.settings.keep_better and trained.f1 < given.f1:
            _log.info(
                "%s fell from F1 %.1f to %.1f, so the earlier one goes on", given.role.upper(), given.f1, trained.f1
            )
            return given
        return trained

    def _test(self, model: Model) -> Metrics:
        def compute(_: Path) -> Metrics:
            return evaluate(self.samplers, self.data.test, self.job.weights(model.task, PART), model.role == "ra")

        name = f"{model.task.folder.parent.name}/{model.role}_test"
        return self.job.run.task(name, [model.task.key, self.digests["data.test"]], compute).result

    def report(self, stage: str, qp: Model, ra: Model | None = None, train: Metrics | None = None) -> None:
        """RA's metrics start with `ra_`."""
        splits: dict[str, Metrics] = {"train": dict(train or {}), "valid": {}}
        for prefix, model in [("", qp), *([("ra_", ra)] if ra else [])]:
            trained_here = model.task.folder.parent.name == stage
            found = {"train": {"best_step": model.task.result["best_step"] if trained_here else 0}}
            found["valid"] = model.task.result["valid"]
            if self.data.test:
                found["test"] = self._test(model)
            for split, metrics in found.items():
                splits.setdefault(split, {}).update({prefix + name: value for name, value in metrics.items()})
        self.job.run.report(stage, splits)

    def export(self, qp: Model, folder: Path) -> None:
        model = QueryProducer.load(self.pretrained, self.settings.input)
        load_weights(model, under(PART, read_arrays(qp.task.folder / WEIGHTS)[0]))
        model.save(folder)
        describe_export(folder, "semidqg", input=self.settings.input.model_dump())
