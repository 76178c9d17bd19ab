"""WeaSuL's Algorithm 1. One iteration of its loop is `objectives.weak_supervision`."""

from rejoinder.recipes.weasul.data import Data
from rejoinder.recipes.weasul.reports import report_supervised, report_weak_supervision
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.recipes.weasul.stages import Stages
from rejoinder.recipes.weasul.weak_supervision import better, supervise_weakly
from rejoinder.runs.job import Job


def train(job: Job, settings: WeaSuLSettings, data: Data) -> None:
    stages = Stages(job, settings, data)
    # Lines 3 and 4: the agent with its quality modules, and the user, learn from human dialogues.
    agent = user = None
    if "pretrain" in data:
        agent = stages.learn_speaker("agent", "pretrain", settings.pretrain)
        user = None if settings.user_from_agent else stages.learn_speaker("user", "pretrain", settings.pretrain)
    if settings.agent.model:
        agent = stages.learn_modules(agent)
    agent = stages.calibrate(stages.learn_speaker("agent", "train", settings.supervised, agent))
    user = stages.learn_speaker("user", "train", settings.user, agent if settings.user_from_agent else user)
    supervised = report_supervised(stages, agent, user)

    # Lines 5 to 24: the two talk, the modules grade each turn, the estimator learns, and the policy follows it.
    best = agent
    if settings.weak_supervision.enabled:
        trained = supervise_weakly(stages, agent, user, supervised)
        best = better(stages, trained, agent, user, supervised)
        report_weak_supervision(stages, trained, best, agent, user)

    job.run.finish(lambda folder: stages.export(best, agent, user, folder))
