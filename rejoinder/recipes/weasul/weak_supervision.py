"""WeaSuL's second stage: simulators play, reward actors grade, the learner follows, and one agent is kept."""

import logging
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from rejoinder.actors.dialogue_workers import DialogueRewardActor, Simulator
from rejoinder.actors.weights import Version, with_prefix
from rejoinder.recipes.weasul import objectives
from rejoinder.recipes.weasul.data import opening
from rejoinder.recipes.weasul.evaluation import Yardstick
from rejoinder.recipes.weasul.steps import Steps
from rejoinder.rewards.grading import Rollouts
from rejoinder.runs.checkpoint import Snapshot
from rejoinder.runs.files import write_arrays
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import WEIGHTS, Metrics, trained_arrays

_OUT_OF_TOLERANCE = 1e9
"""So that any agent within the perplexity tolerance beats any outside it."""
_SHARES = (0.95, 0.9, 0.8, 0.7, 0.5, 0.3)
_log = logging.getLogger(__name__)


def _validate(steps: Steps, agent: Version, yardstick: Yardstick) -> Metrics:
    valid, evaluator = steps.splits["valid"], steps.evaluator
    return evaluator.perplexity(valid, agent) | evaluator.conversations(
        valid, steps.settings.starters, agent, yardstick
    )


def _too_perplexed(steps: Steps, metrics: Metrics, supervised: Metrics) -> bool:
    return metrics["perplexity"] > supervised["perplexity"] * (1 + steps.settings.weak_supervision.perplexity_tolerance)


def _merit(steps: Steps, metrics: Metrics, supervised: Metrics) -> float:
    weak, reward = steps.settings.weak_supervision, metrics["reward"]
    if weak.select == "perplexity":
        return -metrics["perplexity"]
    if steps.custom:
        reward = steps.custom.settings.mixed(reward, metrics["custom_reward"])
    return reward - _OUT_OF_TOLERANCE * _too_perplexed(steps, metrics, supervised)


def supervise_weakly(steps: Steps, agent: Task, user: Task, supervised: Metrics) -> Task:
    settings, weak = steps.settings, steps.settings.weak_supervision
    train = steps.splits["train"]

    def prepare() -> Training:
        yardstick = steps.yardstick(agent, user)

        def launch(dialogues: list[int], now: Snapshot, seed: int) -> Future[Rollouts]:
            starters = [opening(train.dialogues[index]) for index in dialogues]
            played = steps.simulators.submit(
                Simulator.play, starters, now["agent"], now["user"], settings.self_play, seed
            )
            arguments = (played, now, yardstick.modules, settings.quality, weak.modules, weak.returns.discount)
            return steps.rewards.submit(DialogueRewardActor.grade, *arguments)

        def objective(step: int, batch: list[int], chunks: list[Rollouts], seed: int) -> Any:
            rollouts = Rollouts.join(chunks) if chunks else None
            return partial(objectives.weak_supervision, step, train.corpus, batch, rollouts, settings, seed)

        sampling = Sampling(settings.overlap, launch, lambda _, chunks: Rollouts.join(chunks).rows())
        return Training(
            weak,
            len(train.dialogues),
            ["agent", "user", "estimator"],
            objective,
            validate=lambda now: _validate(steps, now["agent"], yardstick),
            merit=lambda metrics: _merit(steps, metrics, supervised),
            start={"agent": yardstick.modules, "user": yardstick.user},
            sampling=sampling if weak.policy_weight else None,
            seed=weak.seed,
            more=lambda now: steps.evaluator.replies(steps.splits["valid"], now["agent"]),
        )

    inputs = [agent.key, user.key, weak, settings.agent, settings.self_play, settings.overlap, settings.starters]
    return fit(steps.job, "weak_supervision/agent", [*inputs, steps.custom and steps.custom.key], prepare)


def _draw_back(steps: Steps, trained: Task, given: Task, user: Task, supervised: Metrics) -> Task:
    """Keep the largest share of the change in the weights that is within the tolerance, and so most of the gain."""

    def compute(folder: Path) -> dict[str, Any]:
        valid = steps.splits["valid"]
        start, end = (trained_arrays(task, "agent") for task in (given, trained))
        for share in _SHARES:
            weights = {name: array + share * (end[name] - array) for name, array in start.items()}
            agent = steps.job.runtime.version(weights)
            if not _too_perplexed(steps, perplexity := steps.evaluator.perplexity(valid, agent), supervised):
                break
        write_arrays(folder / WEIGHTS, with_prefix("agent", weights))
        played = steps.evaluator.conversations(valid, steps.settings.starters, agent, steps.yardstick(given, user))
        return {"change_kept": share, "valid": perplexity | played}

    return steps.job.run.task("weak_supervision/drawn_back", [trained.key], compute)


def better(steps: Steps, trained: Task, given: Task, user: Task, supervised: Metrics) -> Task:
    """The agent that goes on."""
    if not steps.settings.keep_better:
        return trained
    if steps.settings.weak_supervision.select == "reward" and _too_perplexed(
        steps, trained.result["valid"], supervised
    ):
        trained = _draw_back(steps, trained, given, user, supervised)
    if _merit(steps, trained.result["valid"], supervised) < _merit(steps, supervised, supervised):
        _log.info("No checkpoint beat the supervised agent on validation, so that one goes on")
        return given
    return trained
