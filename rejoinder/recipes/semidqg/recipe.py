"""SemiDQG's three stages."""

import tempfile
from pathlib import Path

from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.semidqg.steps import ROLES, Labels, Model, Steps
from rejoinder.runs.job import Job


def train(job: Job, settings: SemiDqgSettings, data: Data) -> None:
    with tempfile.TemporaryDirectory(prefix="rejoinder-") as scratch:
        steps = Steps(job, settings, data, Path(scratch))

        # Stage 1: QP and RA learn from the labelled turns.
        qp, ra = (steps.learn("supervised", role, steps.labelled, settings.supervised) for role in ROLES)
        steps.report("supervised", qp, ra)

        # Stage 2: RA labels the unlabelled turns, and both learn from the labels that QP nearly agrees with.
        if settings.pseudo_label.enabled:
            pseudo, selection = steps.select_pseudo_labels(qp, ra)
            if pseudo.turns:
                qp = steps.better(_learn_pseudo_labels(steps, qp, pseudo), qp)
                if settings.pseudo_label.train_ra:
                    ra = steps.better(_learn_pseudo_labels(steps, ra, pseudo), ra)
            steps.report("pseudo_label", qp, ra, selection)

        # Stage 3: RA rewards QP's candidates.
        if settings.reinforce.enabled:
            qp = steps.better(steps.reinforce(qp, ra), qp)
            steps.report("reinforce", qp)

        job.run.finish(lambda folder: steps.export(qp, folder))


def _learn_pseudo_labels(steps: Steps, model: Model, pseudo: Labels) -> Model:
    settings = steps.settings
    if settings.pseudo_label.scenario == "cross_domain":
        return steps.learn("pseudo_label", model.role, pseudo, settings.pseudo_label, start=model)
    restarted = steps.learn("pseudo_label/restart", model.role, pseudo, settings.pseudo_label)
    return steps.learn("pseudo_label", model.role, steps.labelled, settings.supervised, start=restarted)
