"""What a WeaSuL run's summary says of each stage."""

from functools import partial
from pathlib import Path
from statistics import fmean

from rejoinder.recipes.weasul.evaluation import Split
from rejoinder.recipes.weasul.stages import Stages
from rejoinder.rewards.weasul.estimator import CATEGORIES
from rejoinder.runs.folder import Task
from rejoinder.runs.job import Metrics


def _measure(stages: Stages, agent: Task, modules: Task, user: Task, probed: Task | None) -> dict[str, Metrics]:
    """Return each split's figures. `probed` holds the modules that graded the stage, and perhaps an estimator."""
    job, settings, evaluator = stages.job, stages.settings, stages.evaluator

    def quality(split: Split, _: Path) -> Metrics:
        return evaluator.everything(
            split, settings.starters, stages.judges(modules, user) | {"agent": job.weights(agent, "agent")}
        )

    def probes(task: Task, split: Split, _: Path) -> Metrics:
        estimator = {} if task is modules else {"estimator": job.weights(task, "estimator")}
        return evaluator.probes(
            split, settings.starters, {"modules": job.weights(task, "agent")} | estimator, settings.quality.high
        )

    found = {}
    for name in ("valid", "test", "whole_test"):
        if split := stages.splits.get(name):
            inputs = [
                agent.key,
                user.key,
                split.key,
                settings.starters,
                settings.self_play.model_dump(include={"turns", "overlap", "dull_replies", "common_words"}),
                settings.agent,
            ]
            inputs += [job.run.digests.get("data.word_vectors"), job.custom_key]
            found[name] = job.run.task(f"{agent.folder.parent.name}/{name}", inputs, partial(quality, split)).result
            if probed and name != "whole_test":
                place, inputs = f"{probed.folder.parent.name}/{name}_probes", [probed.key, split.key, settings.starters]
                found[name] |= job.run.task(place, inputs, partial(probes, probed, split)).result
    return found


def report_supervised(stages: Stages, agent: Task, user: Task) -> Metrics:
    """Report the supervised stage, and return its validation figures."""
    splits = _measure(stages, agent, agent, user, probed=agent)
    splits["valid"] |= {**agent.result, "user_perplexity": user.result["valid"]["perplexity"]}
    stages.job.run.report("supervised", splits)
    return splits["valid"]


def report_weak_supervision(stages: Stages, trained: Task, kept: Task, supervised: Task, user: Task) -> None:
    """Report the stage, with each category's share of the replies and the estimator's last reward for it."""
    history = [entry["train"] for entry in trained.result["history"] if "low_share" in entry["train"]]
    train: Metrics = {"best_step": 0, "change_kept": 0.0}
    if kept is not supervised:
        train = {"best_step": trained.result["best_step"], "change_kept": kept.result.get("change_kept", 1.0)}
    for name in CATEGORIES if history else ():
        train[f"{name}_share"] = fmean(means[f"{name}_share"] for means in history)
        train |= {key: value for key, value in history[-1].items() if key == f"{name}_reward"}
    splits = _measure(stages, kept, supervised, user, probed=trained if history else None)
    stages.job.run.report("weak_supervision", {"train": train, **splits})
