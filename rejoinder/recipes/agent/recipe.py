"""A chat model plays episodes in an environment, and follows their rewards. An outside recipe can call `train` too."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part, Worker
from rejoinder.data.records import Turn
from rejoinder.environments.own import OwnEnvironment, OwnSpeaker
from rejoinder.environments.play import Environment, Play, SimulatedUser
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine.model_check import check_model
from rejoinder.policies.losses import Batch, Update, policy_term
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.agent.settings import AgentRunSettings, EpisodeSettings
from rejoinder.recipes.exports import describe_export
from rejoinder.recipes.pretrained import folder_digest, gather_language_model
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.scoring import Reward, Scoring, add_reference
from rejoinder.runs.cache import UNHASHED
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.job import Job, Metrics, play_and_score
from rejoinder.runs.rollouts import reward_means


def _objective(settings: EpisodeSettings, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    yield Update("agent", [policy_term(parts["agent"], batch.groups, settings.max_ratio)], settings.learning_rate)


def _environment(job: Job, settings: AgentRunSettings) -> Part:
    own = settings.environment
    if bool(own.source) == bool(own.user):
        raise RejoinderError("This needs either environment.source or environment.user.")
    code = job.code("environment", str(own.source or own.user), own.data)
    return Part(OwnEnvironment, code) if own.source else Part(SimulatedUser, Part(OwnSpeaker, code))


def train(
    job: Job,
    settings: AgentRunSettings,
    tasks: dict[str, list[Turn]],
    environment: Environment | Part | None = None,
    rewards: Mapping[str, Reward | Part] | None = None,
) -> None:
    chat, schedule, name = settings.agent, settings.reinforce, str(settings.agent.model)
    gather_language_model(name, folder := job.scratch / "agent")
    check_model(name, folder, chat.prompt_tokens, chat.reply_tokens, "agent.prompt_tokens")
    job.run.pin("agent.model", folder_digest(folder))
    shared, world = job.runtime.share_folder(folder), environment or _environment(job, settings)
    agent, base = Part(ChatModel, shared, chat, weights="agent"), Part(ChatModel, shared, chat)
    job.runtime.train_with({"agent": agent}, settings.precision, settings.seed)

    play = Part(Play, Part(ModelSpeaker, agent), world, settings.environment.turns, schedule.episodes)
    score = Part(Scoring, {**(rewards or {}), **job.custom}, {"custom": settings.custom_reward.weight})
    reference = Part(partial, add_reference, base, chat.temperature)
    sampling = Sampling(
        tasks["train"], play, score, partial(credit, schedule.returns), reference, schedule.returns.kl > 0
    )

    def measure(split: str, weights: Snapshot) -> Metrics:
        return reward_means(
            play_and_score(job.samplers, play, job.rewards, score, tasks[split], weights, settings.seed)
        )

    def report(stage: str, weights: Snapshot) -> float:
        splits = job.run.task(
            f"{stage}/figures", UNHASHED, lambda _: {s: measure(s, weights) for s in tasks if s != "train"}
        )
        job.run.report(stage, splits.result)
        return splits.result["valid"]["reward"]

    before = report("base", {})  # No worker has loaded other weights yet.
    objective, validate = partial(_objective, schedule), partial(measure, "valid")
    training = Training(
        schedule, range(len(tasks["train"])), ["agent"], objective, validate, lambda m: m["reward"], sampling=sampling
    )
    task = fit(job, "reinforce/agent", UNHASHED, lambda: training)
    kept = (
        {}
        if settings.keep_better and task.result["valid"]["reward"] < before
        else {"agent": job.weights(task, "agent")}
    )
    if kept:
        report("reinforce", kept)
    else:
        job.run.report("reinforce", job.run.summary["stages"]["base"] | {"train": {"best_step": 0}})

    def export(target: Path) -> None:
        Worker().get(agent, kept).save(target / "agent")
        describe_export(target, "agent")

    job.run.finish(export)
