"""WeaSuL's second stage: simulators play, reward actors grade, the learner follows, and one agent is kept."""

import logging
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from rejoinder.actors.weights import Snapshot, with_prefix
from rejoinder.actors.worker import Part
from rejoinder.environments.play import Play
from rejoinder.policies.weasul.blocking import ExploringSpeaker
from rejoinder.recipes.weasul import objectives
from rejoinder.recipes.weasul.stages import Stages
from rejoinder.rewards.scoring import Scoring, add_reference
from rejoinder.rewards.weasul.grading import Grader, estimator_reward
from rejoinder.rewards.weasul.returns import weasul_credit
from rejoinder.runs.files import write_arrays
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.folder import Task
from rejoinder.runs.job import WEIGHTS, Metrics, trained_arrays

_OUT_OF_TOLERANCE = 1e9
"""So that any agent within the perplexity tolerance beats any outside it."""
_SHARES = (0.95, 0.9, 0.8, 0.7, 0.5, 0.3)
_log = logging.getLogger(__name__)


def _sampling(stages: Stages, supervised: Snapshot) -> Sampling:
    settings, parts, weak = stages.settings, stages.models.parts, stages.settings.weak_supervision
    speaker = Part(ExploringSpeaker, parts.policy, parts.sentences, settings.self_play)
    grader = Part(Grader, parts.modules.taking("agent"), settings.quality, weak.modules)  # The modules as they learn.
    rewards = {
        "quality": Part(partial, Grader.reward, grader, parts.sentences),
        "estimator": Part(partial, estimator_reward, parts.estimator, weak.returns.discount),
    }
    weights = settings.custom_reward.beside(quality=weak.returns.score_share, estimator=1 - weak.returns.score_share)
    return Sampling(
        [each.opening() for each in stages.splits["train"].dialogues],
        play=Part(Play, speaker, parts.environment, settings.self_play.turns, settings.self_play.samples, 1),
        score=Part(Scoring, rewards | stages.job.custom, weights),
        credit=partial(weasul_credit, weak.returns, settings.self_play.turns),
        reference=Part(partial, add_reference, Part(attrgetter("policy"), parts.reference), settings.agent.temperature),
        penalised=weak.returns.kl > 0,
        fixed={"reference": supervised["modules"]},
        share=settings.self_play.share,
    )


def _validate(stages: Stages, judges: Snapshot, now: Snapshot) -> Metrics:
    valid, evaluator = stages.splits["valid"], stages.evaluator
    return evaluator.perplexity(valid, now) | evaluator.conversations(valid, stages.settings.starters, now | judges)


def _too_perplexed(stages: Stages, metrics: Metrics, supervised: Metrics) -> bool:
    return metrics["perplexity"] > supervised["perplexity"] * (
        1 + stages.settings.weak_supervision.perplexity_tolerance
    )


def _merit(stages: Stages, metrics: Metrics, supervised: Metrics) -> float:
    weak, reward = stages.settings.weak_supervision, metrics["reward"]
    if weak.select == "perplexity":
        return -metrics["perplexity"]
    if stages.job.custom:
        reward = stages.settings.custom_reward.mixed(reward, metrics.get("custom_reward", 0.0))
    return reward - _OUT_OF_TOLERANCE * _too_perplexed(stages, metrics, supervised)


def supervise_weakly(stages: Stages, agent: Task, user: Task, supervised: Metrics) -> Task:
    settings, weak = stages.settings, stages.settings.weak_supervision
    train = stages.splits["train"]

    def prepare() -> Training:
        judges = stages.judges(agent, user)
        return Training(
            weak,
            range(len(train.dialogues)),
            ["agent", "user", "estimator"],
            partial(objectives.weak_supervision, train.corpus, settings),
            validate=partial(_validate, stages, judges),
            merit=lambda metrics: _merit(stages, metrics, supervised),
            start={"agent": judges["modules"], "user": judges["user"]},
            sampling=_sampling(stages, judges) if weak.policy_weight else None,
            seed=weak.seed,
            more=partial(stages.evaluator.replies, stages.splits["valid"]),
        )

    inputs = [agent.key, user.key, weak, settings.agent, settings.self_play, settings.overlap, settings.starters]
    return fit(stages.job, "weak_supervision/agent", [*inputs, stages.job.custom_key], prepare)


def _draw_back(stages: Stages, trained: Task, given: Task, user: Task, supervised: Metrics) -> Task:
    """Keep the largest share of the change in the weights that is within the tolerance, and so most of the gain."""

    def compute(folder: Path) -> dict[str, Any]:
        valid = stages.splits["valid"]
        start, end = (trained_arrays(task, "agent") for task in (given, trained))
        for share in _SHARES:
            weights = {name: array + share * (end[name] - array) for name, array in start.items()}
            agent = {"agent": stages.job.runtime.version(weights)}
            if not _too_perplexed(stages, perplexity := stages.evaluator.perplexity(valid, agent), supervised):
                break
        write_arrays(folder / WEIGHTS, with_prefix("agent", weights))
        played = stages.evaluator.conversations(valid, stages.settings.starters, agent | stages.judges(given, user))
        return {"change_kept": share, "valid": perplexity | played}

    return stages.job.run.task("weak_supervision/drawn_back", [trained.key], compute)


def better(stages: Stages, trained: Task, given: Task, user: Task, supervised: Metrics) -> Task:
    """Return the trained agent if it beats the supervised one on validation, and else the supervised one."""
    if not stages.settings.keep_better:
        return trained
    if stages.settings.weak_supervision.select == "reward" and _too_perplexed(
        stages, trained.result["valid"], supervised
    ):
        trained = _draw_back(stages, trained, given, user, supervised)
    if _merit(stages, trained.result["valid"], supervised) < _merit(stages, supervised, supervised):
        _log.info("No checkpoint beat the supervised agent on validation, so that one goes on")
        return given
    return trained
