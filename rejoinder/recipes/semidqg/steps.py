"""What SemiDQG's stages share: the models on the runtime, and training one as a cached task."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rejoinder.actors.query_workers import QueryRewardActor, Sampler
from rejoinder.actors.weights import Version, load_weights
from rejoinder.actors.worker import prepare_process
from rejoinder.data.records import Turn
from rejoinder.policies.language_models import is_causal, load_tokenizer
from rejoinder.policies.model_check import check_model
from rejoinder.policies.query_input import QueryInput
from rejoinder.policies.query_producer import QueryProducer
from rejoinder.recipes.custom_rewards import share_reward
from rejoinder.recipes.exports import describe_export
from rejoinder.recipes.pretrained import folder_digest, gather_language_model, gather_sentence_encoder, make_t5
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.coverage import check_tokenizer, fit_budgets
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.evaluation import evaluate
from rejoinder.recipes.semidqg.model_card import write_model_card
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.rewards.base_forms import base_form
from rejoinder.rewards.similarity import best_f1
from rejoinder.runs.fit import Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import Job, trained_arrays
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


def as_row(turn: Turn) -> dict[str, Any]:
    """For the tables that people read."""
    history = [message.text for message in turn.history(limit=8)]
    return {"dialogue": str(turn.dialogue), "turn": turn.position, "history": history, "response": turn.response}


class Steps:
    def __init__(self, job: Job, settings: SemiDqgSettings, data: Data, scratch: Path) -> None:
        self.job, self.settings, self.data, self.scratch = job, settings, data, scratch
        digests = job.run.digests
        self.labelled = Labels(digests["data.train"], data.train)
        self.unlabelled_key = [digests.get("data.unlabeled"), digests["data.train"], digests.get("data.test")]
        prepare_process()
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
        folder, sentences, self.sentences_digest = job.runtime.share_folder(self.pretrained), None, None
        if settings.pseudo_label.enabled and settings.pseudo_label.similarity == "sbert":
            gather_sentence_encoder(settings.pseudo_label.sentence_encoder, scratch / "sentences")
            sentences = job.runtime.share_folder(scratch / "sentences")
            self.sentences_digest = folder_digest(scratch / "sentences")
        self.custom = share_reward(job, scratch / "reward")
        model = (folder, self.input, settings.lora_rank)
        self.samplers, self.rewards = job.runtime.start_pools(
            (Sampler, *model), (QueryRewardActor, *model, sentences, self.custom), settings.pool_precision
        )
        if self.custom:  # A mistake in it should not wait for Stage 3.
            trial = [(turn, turn.response) for turn in data.unlabelled[:2] + data.valid[:2]]
            self.rewards.submit(QueryRewardActor.custom_rewards, trial).result()
        build = partial(objectives.build, folder, self.input, settings.dropout, settings.lora_rank)
        job.runtime.train_with(build, settings.precision, settings.seed)
        self.foundation: list[Any] = [folder_digest(self.pretrained), self.input, settings.dropout, settings.lora_rank]
        self.foundation.append(digests.get("data.valid"))
        if not new.tokenizer:
            job.run.pin("model", self.foundation[0])

    def weights(self, model: Model) -> Version:
        return self.job.weights(model.task, PART)

    def learn(self, stage: str, role: str, labels: Labels, schedule: Schedule, start: Model | None = None) -> Model:
        """Supervised training, from a model or from the pretrained one."""

        def objective(_: int, batch: list[int], *__: Any) -> Any:
            turns = [labels.turns[index] for index in batch]
            return partial(objectives.supervised, turns, role == "ra", schedule.learning_rate)

        def training() -> Training:
            return Training(
                schedule,
                len(labels.turns),
                [PART],
                objective,
                validate=lambda weights: evaluate(self.samplers, self.data.valid, weights[PART], role == "ra").metrics,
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
            turns, (metrics, rows) = self.data.valid, evaluate(self.samplers, self.data.valid, self.weights(ra), True)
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
        model = QueryProducer.load(self.pretrained, self.input, lora_rank=self.settings.lora_rank)
        load_weights(model, trained_arrays(qp.task, PART))
        model.save(folder)
        describe_export(folder, "semidqg", input=self.input.model_dump())
        write_model_card(folder, self.settings, model.input, qp.f1)
