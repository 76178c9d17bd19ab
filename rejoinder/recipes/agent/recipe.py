"""The assistant's stages, from top to bottom. A recipe from outside the package can call `train` too."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Role
from rejoinder.data.streams import draw
from rejoinder.environments.play import Environment
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.losses import Batch, Update, policy_term
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.agent import imitation
from rejoinder.recipes.agent.data import Data, as_task, has_reply, user_answers
from rejoinder.recipes.agent.export import write_export
from rejoinder.recipes.agent.figures import agent_figures, user_figures
from rejoinder.recipes.agent.scene import Scene
from rejoinder.recipes.agent.settings import AgentRunSettings, EpisodeSettings
from rejoinder.recipes.memory import require_memory
from rejoinder.recipes.pretrained import folder_digest
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.scoring import Reward, add_reference
from rejoinder.runs.cache import UNHASHED
from rejoinder.runs.files import write_table
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.job import Job, Metrics
from rejoinder.runs.rollouts import as_rows
from rejoinder.runs.settings import Schedule

_log = logging.getLogger(__name__)


def train(
    job: Job,
    settings: AgentRunSettings,
    data: Data,
    environment: Environment | Part | None = None,
    rewards: Mapping[str, Reward | Part] | None = None,
) -> None:
    """Train an assistant. `environment` takes the place of the one in the settings, and `rewards` join theirs."""
    stages, kept = _Stages(job, settings, data, environment, rewards or {}), Snapshot()
    best = stages.report("base", kept)  # First, while the workers' adapters are still as they were built.
    if settings.supervised.enabled and any(map(has_reply, data["train"])):
        kept = stages.imitate("agent", "assistant", settings.supervised)
        best = stages.report("supervised", kept)
    if settings.reinforce.enabled:
        stages.report_users(kept)
        trained, valid = stages.reinforce(kept)
        if settings.keep_better and valid["reward"] < best["valid"]["reward"]:
            _log.info("No checkpoint beat the agent that reinforcement learning began with, so that one is kept.")
            job.run.report("reinforce", best | {"train": {"best_step": 0}})
        else:
            stages.report("reinforce", kept := trained)
    job.run.finish(partial(write_export, settings, stages.models, stages.scene.fixed | kept))


def policy_update(settings: EpisodeSettings, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    yield Update("agent", [policy_term(parts["agent"], batch.groups, settings.max_ratio)], settings.learning_rate)


class _Stages:
    def __init__(
        self, job: Job, settings: AgentRunSettings, data: Data, environment: Any, rewards: Mapping[str, Any]
    ) -> None:
        self.job, self.settings, self.data = job, settings, data
        scene = self.scene = Scene(settings, job.workers)
        scene.rewards |= rewards
        if settings.reinforce.enabled and not (scene.has_reward or rewards or environment):
            raise RejoinderError(
                "Reinforcement learning needs a reward: reward.functions, reward.judge.url, reward.weasul or an "
                "environment.source with `get_reward`. To learn from the logs alone, add reinforce.enabled=false."
            )
        learns_user = self._learns_user(bool(environment))
        names = [str(settings.agent.model), *[str(settings.user_side.model)] * learns_user]
        require_memory(job, names, settings.agent.lora_rank, settings.reinforce.enabled, settings.resources.shard)
        logged_tools = any(
            (each.extra or {}).get("tools") or any(m.before for m in each.messages) for each in data["train"]
        )
        folder = scene.gather(str(settings.agent.model), tools=bool(scene.schemas) or logged_tools)
        self.digests = {"agent": job.run.pin("agent.model", folder_digest(folder.path))}
        self.models = {"agent": Part(ChatModel, folder, settings.agent, weights="agent")}
        self.reference = Part(ChatModel, folder, settings.agent, weights="reference")
        if learns_user:
            folder = scene.gather(str(settings.user_side.model))
            self.digests["user"] = job.run.pin("user.model", folder_digest(folder.path))
            self.models["user"] = Part(ChatModel, folder, settings.user_side, settings.user.fields, weights="user")
        schedules = settings.supervised, settings.user_training, settings.reinforce
        shardable = all(each.optimizer != "muon" for each in schedules)  # Muon needs whole matrices.
        job.runtime.train_with(self.models, settings.precision, settings.seed, shardable)
        if learns_user:
            scene.users["learned"] = Part(ModelSpeaker, self.models["user"], "user")
            scene.fixed |= self.imitate("user", "user", settings.user_training)
        self.world, self.score = environment or scene.world(), scene.scoring()
        self.measured = scene.play(
            self.models["agent"], environment or scene.world(measuring=True), 1, settings.measured_temperature
        )
        self.tasks = {
            split: [
                *map(
                    as_task,
                    own
                    if split == "train" or len(own) <= settings.measured_tasks
                    else draw(own, settings.measured_tasks, 0),
                )
            ]
            for split, own in data.items()
        }

    def _learns_user(self, own_environment: bool) -> bool:
        asked, possible = self.settings.user.learn, any(map(user_answers, self.data["train"]))
        if asked and (not possible or self.scene.speaks):
            raise RejoinderError("user.learn needs logs in which the user answers a reply, and no `user_reply`.")
        others = self.scene.users or self.scene.speaks or own_environment
        needed = self.settings.reinforce.enabled or not self.settings.user.measured_with
        return possible and needed and not others if asked is None else asked

    def imitate(self, part: str, role: Role, schedule: Schedule) -> Snapshot:
        """Train the agent or the user on its side of the logs, and keep the checkpoint with the best perplexity."""
        job, model, settings = self.job, self.models[part], self.settings

        def prepare() -> Training:
            train, valid = (
                [log for each in self.data[split] if (log := imitation.as_log(each, role, self.scene.schemas)).targets]
                for split in ("train", "valid")
            )
            objective = partial(imitation.objective, part, role, schedule.learning_rate)
            validate = partial(
                imitation.perplexity, job.samplers, model, role, valid or train[: settings.measured_tasks]
            )
            return Training(schedule, train, [part], objective, validate, lambda found: -found["perplexity"])

        files = [job.run.digests.get(f"data.{split}") for split in ("train", "valid")]
        shape = settings.agent.model_dump(include={"lora_rank", "prompt_tokens", "window"})
        shown = self.scene.schemas if part == "agent" else [settings.user.prompt, settings.user.fields]
        task = fit(job, f"supervised/{part}", [self.digests[part], files, schedule, shape, shown], prepare)
        return {part: job.weights(task, part)}

    def _measure(self, split: str, weights: Snapshot, folder: Path | None = None) -> Metrics:
        played = self.scene.run(self.measured, self.score, self.tasks[split], weights, self.settings.seed)
        if folder:
            write_table(folder / f"{split}.parquet", as_rows(played))
        return agent_figures(played)

    def report(self, stage: str, weights: Snapshot) -> dict[str, Metrics]:
        def compute(folder: Path) -> dict[str, Any]:
            return {split: self._measure(split, weights, folder) for split in self.tasks if split != "train"}

        self.job.run.report(stage, splits := self.job.run.task(f"{stage}/figures", UNHASHED, compute).result)
        return splits

    def report_users(self, weights: Snapshot) -> None:
        """Say how well the users that training meets keep to their goals and their role."""

        def compute(folder: Path) -> dict[str, Any]:
            play = self.scene.play(self.models["agent"], self.world, 1, self.settings.measured_temperature)
            played = self.scene.run(play, self.score, self.tasks["valid"], weights, self.settings.seed)
            write_table(folder / "valid.parquet", as_rows(played))
            return {"valid": user_figures(played, self.data["train"])}

        if self.scene.users:
            self.job.run.report("user", self.job.run.task("user/figures", UNHASHED, compute).result)

    def reinforce(self, start: Snapshot) -> tuple[Snapshot, Metrics]:
        schedule, tasks = self.settings.reinforce, self.tasks["train"]
        sampling = Sampling(
            tasks,
            self.scene.play(self.models["agent"], self.world, schedule.episodes),
            self.score,
            partial(credit, schedule.returns),
            Part(partial, add_reference, self.reference, self.settings.agent.temperature),
            penalised=schedule.returns.kl > 0,
            fixed=self.scene.fixed | ({"reference": start["agent"]} if start else {}),
        )
        objective, validate = partial(policy_update, schedule), partial(self._measure, "valid")
        training = Training(
            schedule, range(len(tasks)), ["agent"], objective, validate, lambda m: m["reward"], start, sampling
        )
        task = fit(self.job, "reinforce/agent", UNHASHED, lambda: training)
        return {"agent": self.job.weights(task, "agent")}, task.result["valid"]
