"""What WeaSuL's stages share: the models on the runtime, and supervised training as cached tasks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rejoinder.actors.weights import Snapshot, with_prefix
from rejoinder.actors.worker import Part
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step
from rejoinder.policies.weasul.ewc import Ewc
from rejoinder.policies.weasul.history import AGENT, USER, Corpus
from rejoinder.recipes.memory import require_memory
from rejoinder.recipes.pretrained import folder_digest
from rejoinder.recipes.weasul import objectives
from rejoinder.recipes.weasul.data import Data
from rejoinder.recipes.weasul.evaluation import Evaluator, Split
from rejoinder.recipes.weasul.models import Models, policy_of
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.weasul.estimator import LOW, categorise
from rejoinder.rewards.weasul.quality import fit_calibration
from rejoinder.runs import migration
from rejoinder.runs.files import read_arrays, write_arrays
from rejoinder.runs.fit import Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import WEIGHTS, Job, Metrics, trained_arrays
from rejoinder.runs.settings import Schedule


class Stages:
    def __init__(self, job: Job, settings: WeaSuLSettings, data: Data) -> None:
        self.job, self.settings = job, settings
        if model := settings.agent.model:
            names = [model] * (1 + (settings.user_side == settings.agent))
            require_memory(job, names, settings.agent.lora_rank, settings.weak_supervision.enabled, sharded=False)
        self.models = Models(settings, data, job.scratch, job.runtime.share_folder)
        for part, side in self.models.sides.items():
            if side.model:
                job.run.pin(f"{part}.model", self.models.digests[side.model])
        if job.custom:  # A mistake in it should not wait for the second stage.
            task = data["train"][0].opening()
            job.rewards.run(
                Part(Scoring, job.custom),
                [[Episode(task).take(Step(Candidate((), 0.0, False, task.messages[-1].content)))]],
            )
        parts = self.models.parts
        anchored = {"policy": parts.policy, "estimator": parts.estimator} | (
            {"user": parts.user} if settings.weak_supervision.user_ewc else {}
        )
        anchors = {f"{name}_ewc": Part(Ewc, model) for name, model in anchored.items()}
        job.runtime.train_with(
            {"agent": parts.agent, "estimator": parts.estimator, "user": parts.user, **anchors},
            settings.precision,
            settings.seed,
        )
        self.evaluator = Evaluator(
            job.samplers, job.rewards, parts, settings.seed, settings.data.word_vectors, job.custom
        )
        digest = folder_digest(self.models.sentences)
        self.splits = {name: self._embed(name, data, digest) for name in data}

    def _embed(self, name: str, data: Data, digest: str) -> Split:
        dull = self.settings.self_play.dull_replies

        def compute(folder: Path) -> dict[str, Any]:
            vectors = self.evaluator.embed(f"embedding {name}", data[name], dull, garble=not name.endswith("test"))
            write_arrays(folder / "corpus.safetensors", vectors)
            return {"dialogues": len(data[name]), "utterances": len(vectors["vectors"])}

        digests = self.job.run.digests  # What is held out of `train`, or left out for it, changes with these files.
        files = [digests.get(f"data.{each}") for each in (name.removeprefix("whole_"), "train", "pretrain")]
        task = self.job.run.task(f"supervised/{name}_vectors", [digest, files, dull], compute)
        stored = read_arrays(task.folder / "corpus.safetensors")[0]
        corpus = Corpus.of(data[name], **migration.corpus_arrays(stored))
        return Split(data[name], self.job.runtime.share(corpus), task.key)

    def learn_modules(self, start: Task | None) -> Task:
        """Train the quality modules on an encoder of their own, which needs many more steps than a pretrained agent."""

        def validate(now: Snapshot) -> Metrics:
            logits = self.evaluator.contrast(self.splits["valid"], {"modules": now["agent"]}, self.settings.quality)
            return {"accuracy": float((logits[:, 0, 0] > logits[:, 1, 0]).mean())}

        return self._learn("modules", "train", self.settings.modules, start, validate, lambda found: found["accuracy"])

    def learn_speaker(self, part: str, split: str, schedule: Schedule, start: Task | None = None) -> Task:
        """The agent or the user. The user may start from an agent."""

        def validate(now: Snapshot) -> Metrics:
            return self.evaluator.perplexity(self.splits["valid"], now, AGENT if part == "agent" else USER)

        return self._learn(part, split, schedule, start, validate, lambda found: -found["perplexity"])

    def _learn(
        self,
        learner: str,
        name: str,
        schedule: Schedule,
        start: Task | None,
        validate: Callable[[Snapshot], Metrics],
        merit: Callable[[Metrics], float],
    ) -> Task:
        settings, split, part = self.settings, self.splits[name], "user" if learner == "user" else "agent"

        def prepare() -> Training:
            weights = (
                (trained_arrays(start, part) or policy_of(trained_arrays(start, "agent")))
                if start
                else self.models.initial_weights(part)
            )
            first = {part: self.job.runtime.version(weights)} if weights else {}
            objective = partial(objectives.supervised, learner, split.corpus, settings, schedule.learning_rate)
            more = partial(self.evaluator.replies, self.splits["valid"])
            return Training(schedule, range(len(split.dialogues)), [part], objective, validate, merit, first, more=more)

        inputs: list[Any] = [self.models.keys[part], split.key, self.splits["valid"].key, start and start.key]
        inputs += [schedule.model_dump(include=set(Schedule.model_fields)), settings.supervised.both_speakers]
        inputs += [self.job.run.digests.get("agent.start_from")]
        inputs += [settings.quality.model_dump(exclude={"calibrate", "very_high", "high"})]
        return fit(self.job, f"supervised/{'pretrain_' * (name == 'pretrain')}{learner}", inputs, prepare)

    def calibrate(self, agent: Task) -> Task:
        """The agent, with modules that give probabilities for even numbers of human and bad replies."""
        quality = self.settings.quality

        def compute(folder: Path) -> dict[str, Any]:
            weights = trained_arrays(agent, "agent")
            logits = self.evaluator.contrast(
                self.splits["valid"], {"modules": self.job.runtime.version(weights)}, quality
            )
            if quality.calibrate:
                scale, shift = weights["calibration"] = fit_calibration(logits[:, 0], logits[:, 1])
                logits = logits * scale + shift
            write_arrays(folder / WEIGHTS, with_prefix("agent", weights))
            human, bad = (categorise(logits, np.zeros(logits.shape[:2], bool), quality) == LOW).mean(0).tolist()
            return {"human_low_share": human, "corrupt_low_share": bad}

        return self.job.run.task("supervised/calibration", [agent.key, quality], compute)

    def judges(self, supervised: Task, user: Task) -> Snapshot:
        """Return the weights by which every agent is measured."""
        return {"modules": self.job.weights(supervised, "agent"), "user": self.job.weights(user, "user")}

    def export(self, agent: Task, modules: Task, user: Task, folder: Path) -> None:
        arrays = trained_arrays(agent, "agent"), trained_arrays(modules, "agent"), trained_arrays(user, "user")
        self.models.export(*arrays, folder)
