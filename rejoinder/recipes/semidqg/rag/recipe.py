"""SemiDQG's three stages, for a producer that is judged by what the user's retriever finds."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rejoinder.actors.weights import Snapshot, weights_of
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.policies.losses import Batch, Term, Update
from rejoinder.policies.query.forms import FORMS, SIMPLE
from rejoinder.policies.query.memory import Memory
from rejoinder.policies.query.ranker import Ranker
from rejoinder.policies.query.reading import Reading, texts_to_embed, turn_vector
from rejoinder.policies.query.retrieval import RetrievalProducer
from rejoinder.recipes.pretrained import folder_digest, gather_sentence_encoder
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.rag.data import Logs
from rejoinder.recipes.semidqg.rag.evaluation import Benchmark, wanted
from rejoinder.recipes.semidqg.rag.export import write_export
from rejoinder.recipes.semidqg.rag.index import Index
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.semidqg.stages import as_episodes
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.retrieval import DEPTH, retrieval_reward
from rejoinder.rewards.scoring import Scoring, add_reference
from rejoinder.rewards.settings import CreditSettings
from rejoinder.runs.cache import UNHASHED
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.job import CHUNK, Job, Metrics, map_chunks
from rejoinder.runs.rollouts import reward_means
from rejoinder.runs.settings import Schedule

_FIRST_FORM, _WORDS_ALONE = next(iter(FORMS)), "stressed"

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    reading: Reading
    chances: np.ndarray
    """Of each of the reading's candidates. All are zero where the turn needs no search."""
    skip: float | None
    """Whether it needs none, where a label says."""


class Model(NamedTuple):
    weights: Snapshot
    form: str | None
    """As for `RetrievalProducer`."""
    key: str = ""


def supervised(learning_rate: float, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    """The passage ranker, and a query of the weighted words alone, both learn to find each turn's passages."""
    ranker: Ranker = parts[PART]

    def losses(examples: list[Example]) -> dict[str, Tensor]:
        with torch.autocast(next(ranker.parameters()).device.type, enabled=False):
            guess = ranker(readings := [each.reading for each in examples])
            chances = guess.logits.new_tensor(np.array([each.chances for each in examples]))
            known, skips = guess.logits.new_tensor([(each.skip is not None, each.skip or 0) for each in examples]).T
            sums = {
                "passage_loss": -(chances * guess.logits.log_softmax(1)).sum(),
                "word_loss": -(chances * guess.lexical.log_softmax(1)).sum(),
                "skip_loss": F.binary_cross_entropy_with_logits(
                    ranker.skip_logits(readings), skips, known, reduction="sum"
                ),
            }
        return {name: total / len(batch.examples) for name, total in sums.items()}

    yield Update(PART, [Term(losses, batch.examples, [1] * len(batch.examples), dropout=True)], learning_rate)


class RetrievalStages:
    def __init__(self, job: Job, settings: SemiDqgSettings, data: Logs) -> None:
        self.job, self.settings, runtime, rag = job, settings, job.runtime, settings.rag
        size = gather_sentence_encoder(rag.sentence_encoder, encoder := job.scratch / "sentences")
        workers = job.workers
        self.index = index = Index(workers, data.passages, settings.search, rag, encoder)
        self.ranker, self.custom = Part(Ranker, size, weights=PART), Part(Scoring, job.custom)
        runtime.train_with({PART: self.ranker}, settings.precision, settings.seed)
        job.rewards.run(index.retriever, [data.valid[0].response])  # A mistake in the user's code should show at once.
        if job.custom:
            job.rewards.run(self.custom, as_episodes(index.label(data.valid[:1])[0], [data.valid[0].response]))

        # RA finds the passages of the unlabelled turns, and those whose replies match one best are kept.
        memory = index.memory([*data.labelled, *data.unlabelled], rag.memory)
        self.labelled, (guessed, matches) = index.label(data.labelled, memory)[0], index.label(data.unlabelled, memory)
        count = round(max(settings.pseudo_label.share * len(guessed), min(rag.least_turns, 0.85 * len(guessed))))
        self.least_match = float(np.sort(matches)[-max(count, 1)]) if guessed else 0.0
        self.guessed = [turn for turn, match in zip(guessed, matches, strict=True) if match >= self.least_match]
        self.memory = self._with_logs(memory, [turn for turn in (*self.labelled, *self.guessed) if wanted(turn)])
        trains = settings.supervised.enabled or (settings.pseudo_label.enabled and self.guessed)
        learns_skips = trains and not all(map(wanted, self.labelled))
        self.abstain_from = settings.input.abstain_from if learns_skips else 1.0
        self.shared = Part(Memory, index.share(self.memory.arrays))
        self.splits = {
            name: Benchmark(name, index, turns, self.least_match)
            for name, turns in (("valid", data.valid), ("test", data.test))
            if turns
        }
        digests = {key: value for key, value in job.run.digests.items() if not key.startswith("custom_reward")}
        self.inputs = [
            digests,
            job.run.pin("rag.sentence_encoder", folder_digest(encoder)),
            rag,
            settings.search,
            self.abstain_from,
        ]
        self.inputs += [
            settings.pseudo_label.share,
            settings.pseudo_label.turns,
            UNHASHED * bool(settings.search.function),
        ]
        self._producers: dict[tuple[str | None, float], Part] = {}

    def _with_logs(self, memory: Memory, turns: Sequence[Turn]) -> Memory:
        texts = [texts_to_embed(turn) for turn in turns]
        said = list(dict.fromkeys(text for each in texts for text in each))
        vectors = dict(zip(said, self.index.embed("embedding logs", self.index.encoder, said), strict=True))
        rows = {self.index.passages.ids[at]: row for row, at in enumerate(memory.places)}
        likeliest = [
            [*((rows[name], chance) for name, chance in wanted(turn).items() if name in rows), *[(0, 0)] * DEPTH][
                :DEPTH
            ]
            for turn in turns
        ]
        passages, chances = np.array(likeliest, np.float32).reshape(-1, DEPTH, 2).transpose(2, 0, 1).copy()
        own = np.array([turn_vector(np.array([vectors[text] for text in each])) for each in texts], np.float32).reshape(
            len(turns), memory.vectors.shape[1]
        )
        return memory.with_logs(
            said, own, np.array([turn.dialogue for turn in turns], int), passages.astype(int), chances
        )

    def producer(self, form: str | None, abstain_from: float = 1.0) -> Part:
        part = Part(RetrievalProducer, self.ranker, self.shared, self.index.encoder, form, abstain_from)
        return self._producers.setdefault((form, abstain_from), part)

    def _in_samplers(
        self, name: str, method: Any, producer: Part, turns: Sequence[Turn], *rest: Any, weights: Snapshot | None = None
    ) -> list[Any]:
        pool = self.job.samplers
        return map_chunks(
            name,
            "turns",
            turns,
            CHUNK,
            pool,
            lambda _, chunk: pool.submit(method, producer, chunk, *rest, weights=weights),
        )

    def examples(self, turns: Sequence[Turn], labelled: bool) -> list[Example]:
        readings, ids = (
            self._in_samplers("reading logs", RetrievalProducer.readings, self.producer(None), turns, True),
            self.index.passages.ids,
        )
        return [
            Example(
                reading,
                np.array([wanted(turn).get(ids[at], 0) for at in self.memory.places[reading.candidates]], np.float32),
                float(not wanted(turn)) if labelled and self.abstain_from < 1 else None,
            )
            for turn, reading in zip(turns, readings, strict=True)
        ]

    @cached_property
    def labelled_examples(self) -> list[Example]:
        return self.examples(self.labelled, labelled=True)

    def queries(self, model: Model, split: str, abstains: bool = True) -> list[str]:
        producer = self.producer(model.form, self.abstain_from if abstains else 1.0)
        found = self._in_samplers(
            "writing queries", RetrievalProducer.queries, producer, self.splits[split].turns, weights=model.weights
        )
        return [next(iter(each), "") for each in found]

    def validate(self, form: str | None, weights: Snapshot) -> Metrics:
        valid, queries = self.splits["valid"], self.queries(Model(weights, form), "valid")
        metrics = valid.measure(queries).metrics
        if self.job.custom:
            metrics["custom_reward"] = reward_means(
                self.job.rewards.run(self.custom, as_episodes(valid.turns, queries))
            ).get("custom_reward", 0.0)
        return metrics

    def merit(self, metrics: Metrics) -> float:
        own = self.settings.custom_reward
        return (own.mixed(metrics["mrr"], metrics["custom_reward"]) if own.function else metrics["mrr"]) + metrics.get(
            "search_accuracy", 0
        )

    def train(self, stage: str, schedule: Schedule, given: Model, form: str | None, prepare: Any) -> Model:
        """Run a stage, report it, and return the model that goes on. `prepare` gives its examples and its objective."""

        def training() -> Training:
            examples, objective, sampling = prepare()
            return Training(
                schedule, examples, [PART], objective, partial(self.validate, form), self.merit, given.weights, sampling
            )

        task = fit(
            self.job,
            f"{stage}/qp",
            [self.inputs, schedule, given.key, self.settings.overlap, self.job.custom_key],
            training,
        )
        model = Model({PART: self.job.weights(task, PART)}, form, task.key)
        if (
            self.settings.keep_better
            and given.key
            and self.merit(task.result["valid"]) < self.merit(self.validate(given.form, given.weights))
        ):
            _log.info("%s did not gain on validation, so the earlier producer goes on", stage)
            model = given
        self.report(stage, model, {"best_step": task.result["best_step"] * (model is not given)})
        return model

    def report(self, stage: str, model: Model, train: Metrics) -> None:
        found = {name: split.measure(self.queries(model, name)) for name, split in self.splits.items()}
        splits = {"train": train} | {name: each.metrics for name, each in found.items()}
        splits["valid"] |= self.validate(model.form, model.weights) if self.job.custom else {}
        self.job.run.report(stage, splits, found.get("test", found["valid"]).rows)

    def pseudo_labelled(self) -> tuple[Sequence[Any], Any, None]:
        examples = self.labelled_examples + self.examples(self.guessed, labelled=False)
        return examples, partial(supervised, self.settings.pseudo_label.learning_rate), None

    def episodes(self, first: Model) -> tuple[Sequence[Any], Any, Sampling]:
        settings, weights = self.settings.reinforce, self.settings.custom_reward.beside(retrieval=1.0)
        rewards = {"retrieval": Part(partial, retrieval_reward, self.index.retriever)} if weights["retrieval"] else {}
        sampling = Sampling(
            [turn for turn in (*self.labelled, *self.guessed) if wanted(turn)][: settings.turns],
            play=Part(partial, RetrievalProducer.candidates, self.producer(None), settings.candidates),
            score=Part(Scoring, rewards | self.job.custom, weights),
            credit=partial(credit, CreditSettings(kl=0)),
            reference=Part(partial, add_reference, self.ranker.taking("first"), 1.0),
            fixed={"first": first.weights[PART]},
        )
        return range(len(sampling.tasks)), partial(objectives.reinforce, settings), sampling

    def safest(self, model: Model) -> Model:
        """Return the best on validation of the producer, its weighted words alone, and the best simple query."""
        valid, rivals = (
            self.splits["valid"],
            [model._replace(form=form) for form in (self.splits["valid"].best_simple, _WORDS_ALONE)],
        )
        floor = valid.simple[valid.best_simple].metrics["mrr"]
        scores = [self.validate(each.form, each.weights) for each in (model, *rivals)]
        # Abstaining wrongly costs MRR, so a producer is held to the floor with that switched off.
        safe = [
            valid.measure(self.queries(each, "valid", abstains=False)).metrics["mrr"] >= floor
            for each in (model, *rivals)
        ]
        return max(zip((model, *rivals), safe, scores, strict=True), key=lambda each: (each[1], self.merit(each[2])))[0]


def train_for_retrieval(job: Job, settings: SemiDqgSettings, data: Logs) -> None:
    stages = RetrievalStages(job, settings, data)
    for name in SIMPLE:
        job.run.report(name, {split: each.measure_simple(name).metrics for split, each in stages.splits.items()})
    torch.manual_seed(settings.seed)
    model = Model({PART: job.runtime.version(weights_of(Ranker(*stages.ranker.arguments)))}, _FIRST_FORM)

    # Stage 1: QP learns from the labelled turns which passages a history calls for, and when it needs none.
    if settings.supervised.enabled and stages.labelled:
        objective = partial(supervised, settings.supervised.learning_rate)
        model = stages.train(
            "supervised", settings.supervised, model, _FIRST_FORM, lambda: (stages.labelled_examples, objective, None)
        )

    # Stage 2: it learns the same from the passages that RA found for the unlabelled turns.
    if settings.pseudo_label.enabled and stages.guessed:
        model = stages.train("pseudo_label", settings.pseudo_label, model, _FIRST_FORM, stages.pseudo_labelled)

    # Stage 3: the user's retriever rewards each form of query by the rank of those passages.
    if settings.reinforce.enabled and len(stages.memory.arrays["log_dialogues"]):
        model = stages.train("reinforce", settings.reinforce, model, None, partial(stages.episodes, model))

    if (safest := stages.safest(model)).form != model.form:
        _log.warning(
            "The query `%s` is better on validation than the trained producer's, so the model gives that.", safest.form
        )
    stages.report("export", safest, {"turns": len(data.unlabelled), "kept": len(stages.guessed)})
    details = {"form": safest.form, "abstain_from": stages.abstain_from, "least_match": stages.least_match}
    job.run.finish(
        partial(write_export, settings, stages.index.folder, stages.memory, safest.weights[PART].get(), details)
    )
