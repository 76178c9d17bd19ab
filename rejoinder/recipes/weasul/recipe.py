"""WeaSuL's Algorithm 1. One iteration of its loop is `objectives.weak_supervision`."""

from rejoinder.recipes.weasul.data import Data
from rejoinder.recipes.weasul.reports import report_supervised, report_weak_supervision
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.recipes.weasul.steps import Steps
from rejoinder.recipes.weasul.weak_supervision import better, supervise_weakly
from rejoinder.runs.job import Job
from rejoinder.scratch import scratch_folder


def train(job: Job, settings: WeaSuLSettings, data: Data) -> None:
    with scratch_folder() as scratch:
        steps = Steps(job, settings, data, scratch)

        # Lines 3 and 4: the agent with its quality modules, and the user, learn from human dialogues.
        agent = user = None
        if "pretrain" in data:
            agent = steps.learn_speaker("agent", "pretrain", settings.pretrain)
            user = None if settings.user_from_agent else steps.learn_speaker("user", "pretrain", settings.pretrain)
        if settings.agent.model:
            agent = steps.learn_modules(agent)
        agent = steps.calibrate(steps.learn_speaker("agent", "train", settings.supervised, agent))
        user = steps.learn_speaker("user", "train", settings.user, agent if settings.user_from_agent else user)
        supervised = report_supervised(steps, agent, user)

        # Lines 5 to 24: the two talk, the modules grade each turn, the estimator learns, and the policy follows it.
        best = agent
        if settings.weak_supervision.enabled:
            trained = supervise_weakly(steps, agent, user, supervised)
            best = better(steps, trained, agent, user, supervised)
            report_weak_supervision(steps, trained, best, agent, user)

        job.run.finish(lambda folder: steps.export(best, agent, user, folder))
