"""SemiDQG's three stages."""

from rejoinder.recipes.semidqg import pseudo_labels
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.reinforcement import reinforce
from rejoinder.recipes.semidqg.reports import Reports
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.semidqg.steps import Labels, Model, Steps
from rejoinder.runs.job import Job
from rejoinder.scratch import scratch_folder


def train(job: Job, settings: SemiDqgSettings, data: Data) -> None:
    with scratch_folder() as scratch:
        steps = Steps(job, settings, data, scratch)
        report = Reports(steps)
        if settings.few_shot.model:
            report.few_shot()

        # Stage 1: QP and RA learn from the labelled turns.
        qp = steps.learn("supervised", "qp", steps.labelled, settings.supervised)
        ra = (
            steps.learn("supervised", "ra", steps.labelled, settings.supervised)
            if settings.supervised.train_ra
            else None
        )
        report.stage("supervised", qp, ra)
        base_forms = bool(ra and data.unlabelled and steps.prefers_base_forms(ra))

        # Stage 2: RA labels the unlabelled turns, and both learn from the labels that QP nearly agrees with.
        if ra and settings.pseudo_label.enabled:
            pseudo, selection = pseudo_labels.select(steps, qp, ra, base_forms)
            if pseudo.turns:
                qp = steps.better(_learn_pseudo_labels(steps, qp, pseudo), qp)
                if settings.pseudo_label.train_ra:
                    ra = steps.better(_learn_pseudo_labels(steps, ra, pseudo), ra)
            report.stage("pseudo_label", qp, ra, train=selection)

        # Stage 3: RA rewards QP's candidates.
        if ra and settings.ranking_analysis:
            report.ranking(qp, ra)
        if ra and settings.reinforce.enabled:
            qp, custom = reinforce(steps, qp, ra, base_forms)
            report.stage("reinforce", qp, valid=custom)

        job.run.finish(lambda folder: steps.export(qp, folder))


def _learn_pseudo_labels(steps: Steps, model: Model, pseudo: Labels) -> Model:
    settings, real = steps.settings.pseudo_label, steps.labelled
    match settings.scenario:
        case "cross_domain":
            return steps.learn("pseudo_label", model.role, pseudo, settings, start=model)
        case "scratch":
            return steps.learn("pseudo_label", model.role, pseudo, settings)
        case "joint":
            both = Labels([pseudo.key, real.key], [*pseudo.turns, *real.turns])
            return steps.learn("pseudo_label", model.role, both, settings)
        case "low_resource":
            restarted = steps.learn("pseudo_label/restart", model.role, pseudo, settings)
            return steps.learn("pseudo_label", model.role, real, steps.settings.supervised, start=restarted)
