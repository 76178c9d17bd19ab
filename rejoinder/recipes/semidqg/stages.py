"""What SemiDQG's stages share: the models on the runtime, and training one as a cached task."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rejoinder.actors.weights import Version
from rejoinder.actors.worker import Part, Worker
from rejoinder.data.records import Turn
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.engine.language_models import is_causal, load_tokenizer
from rejoinder.policies.engine.model_check import check_model
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.episodes import Episode, Step
from rejoinder.policies.query.input import QueryInput
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.exports import describe_export
from rejoinder.recipes.pretrained import folder_digest, gather_language_model, gather_sentence_encoder, make_t5
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.coverage import check_tokenizer, fit_budgets
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.evaluation import Predictor, evaluate
from rejoinder.recipes.semidqg.model_card import write_model_card
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.rewards.base_forms import base_form
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.similarity import best_f1
from rejoinder.runs.fit import Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import Job
from rejoinder.runs.settings import Schedule

_CLEAR_GAIN = 1.0
"""In points of F1. Less may be chance."""
_log = logging.getLogger(__name__)


class Model(NamedTuple):
    role: str
    task: Task

    @property
    def f1(self) -> float:
        return self.task.result["valid"]["f1"]


class Labels(NamedTuple):
    key: Any
    turns: Sequence[Turn]


def as_episodes(turns: Sequence[Turn], queries: Sequence[str]) -> list[list[Episode]]:
    return [[Episode(t).take(Step(Candidate((), 0.0, False, q)))] for t, q in zip(turns, queries, strict=True)]


class Stages:
    def __init__(self, job: Job, settings: SemiDqgSettings, data: Data) -> None:
        self.job, self.settings, self.data, scratch = job, settings, data, job.scratch
        digests = job.run.digests
        self.labelled = Labels(digests["data.train"], data.train)
        self.unlabelled_key = [digests.get("data.unlabeled"), digests["data.train"], digests.get("data.test")]
        self.pretrained = scratch / "model"
        if (new := settings.scratch).tokenizer:
            make_t5(new.tokenizer, new.width, new.layers, settings.seed, self.pretrained)
        else:
            gather_language_model(settings.model, self.pretrained)
        tokenizer = load_tokenizer(self.pretrained)
        self.input = fit_budgets(settings.input, tokenizer, [*data.train, *data.valid])
        if not data.abstains:
            self.input = self.input.model_copy(update={"abstain_from": 1.0})
        causal = is_causal(self.pretrained)
        check_tokenizer(reader := QueryInput(tokenizer, self.input, causal), data)
        longest = self.input.source_tokens + self.input.response_tokens + len(reader.prompts([""])[0]) * causal
        check_model(settings.model, self.pretrained, longest, self.input.query_tokens, "input.source_tokens")
        self.sentences, self.sentences_digest = None, None
        if settings.pseudo_label.enabled and settings.pseudo_label.similarity == "sbert":
            gather_sentence_encoder(settings.pseudo_label.sentence_encoder, scratch / "sentences")
            self.sentences = Part(SentenceEncoder, job.runtime.share_folder(scratch / "sentences"))
            self.sentences_digest = folder_digest(scratch / "sentences")
        model = (
            QueryProducer.load,
            job.runtime.share_folder(self.pretrained),
            self.input,
            settings.dropout,
            settings.lora_rank,
        )
        self.producer, self.judge = Part(*model, weights=PART), Part(*model, weights="ra")
        """The model of the samplers and the learners, and that of the reward actors."""
        job.runtime.train_with({PART: self.producer}, settings.precision, settings.seed)
        self.custom = Part(Scoring, job.custom)
        if job.custom:  # A mistake in it should not wait for Stage 3.
            tried = data.unlabelled[:2] + data.valid[:2]
            job.rewards.run(self.custom, as_episodes(tried, [turn.response for turn in tried]))
        self.foundation: list[Any] = [folder_digest(self.pretrained), self.input, settings.dropout, settings.lora_rank]
        self.foundation.append(digests.get("data.valid"))
        if not new.tokenizer:
            job.run.pin("model", self.foundation[0])

    def weights(self, model: Model) -> Version:
        return self.job.weights(model.task, PART)

    def predictor(self, weights: Version, role: str = "qp") -> Predictor:
        return Predictor(self.job.samplers, self.producer, weights, role == "ra")

    def learn(self, stage: str, role: str, labels: Labels, schedule: Schedule, start: Model | None = None) -> Model:
        """Supervised training, from a model or from the pretrained one."""

        def training() -> Training:
            return Training(
                schedule,
                labels.turns,
                [PART],
                partial(objectives.supervised, role == "ra", schedule.learning_rate),
                validate=lambda weights: evaluate(self.predictor(weights[PART], role), self.data.valid).metrics,
                merit=lambda metrics: metrics["f1"],
                start={PART: self.weights(start)} if start else {},
            )

        plan = schedule.model_dump(include=set(Schedule.model_fields))
        inputs = [self.foundation, labels.key, plan, start and start.task.key]
        return Model(role, fit(self.job, f"{stage}/{role}", inputs, training))

    def prefers_base_forms(self, ra: Model) -> bool:
        """Titles and entity names do, and queries that people typed do not."""
        if not self.settings.try_base_forms:
            return False

        def compute(_: Path) -> dict[str, float]:
            turns, (metrics, rows) = self.data.valid, evaluate(self.predictor(self.weights(ra), "ra"), self.data.valid)
            pairs = zip(turns, rows, strict=True)
            f1 = 100 * fmean(best_f1(base_form(row["query"], turn), turn.queries) for turn, row in pairs)
            return {"gain": f1 - metrics["f1"]}

        gain = self.job.run.task("supervised/base_forms", [ra.task.key], compute).result["gain"]
        taught = gain >= _CLEAR_GAIN
        _log.info("Base forms change RA's validation F1 by %+.1f, so they are %staught", gain, "not " * (not taught))
        return taught

    def better(self, trained: Model, given: Model, merit: Callable[[Model], float] = lambda model: model.f1) -> Model:
        if self.settings.keep_better and merit(trained) < merit(given):
            _log.info(
                "%s fell from %.1f to %.1f on validation, so the earlier one goes on",
                *(given.role.upper(), merit(given), merit(trained)),
            )
            return given
        return trained

    def export(self, qp: Model, folder: Path) -> None:
        model = Worker().get(self.producer, {PART: self.weights(qp)})
        model.save(folder)
        describe_export(folder, "semidqg", input=self.input.model_dump())
        write_model_card(folder, self.settings, model.input, qp.f1)
