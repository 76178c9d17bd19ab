"""SemiDQG's three stages."""

from rejoinder.recipes.semidqg import pseudo_labels
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.rag.data import Logs
from rejoinder.recipes.semidqg.rag.recipe import train_for_retrieval
from rejoinder.recipes.semidqg.reinforcement import reinforce
from rejoinder.recipes.semidqg.reports import Reports
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.semidqg.stages import Labels, Model, Stages
from rejoinder.runs.job import Job


def train(job: Job, settings: SemiDqgSettings, data: Data | Logs) -> None:
    if isinstance(data, Logs):
        return train_for_retrieval(job, settings, data)
    stages = Stages(job, settings, data)
    report = Reports(stages)
    report.simple_queries()
    if settings.few_shot.model:
        report.few_shot()

    # Stage 1: QP and RA learn from the labelled turns.
    qp = stages.learn("supervised", "qp", stages.labelled, settings.supervised)
    ra = (
        stages.learn("supervised", "ra", stages.labelled, settings.supervised) if settings.supervised.train_ra else None
    )
    report.stage("supervised", qp, ra)
    base_forms = bool(ra and data.unlabelled and stages.prefers_base_forms(ra))

    # Stage 2: RA labels the unlabelled turns, and both learn from the labels that QP nearly agrees with.
    if ra and settings.pseudo_label.enabled:
        pseudo, selection = pseudo_labels.select(stages, qp, ra, base_forms)
        if pseudo.turns:
            qp = stages.better(_learn_pseudo_labels(stages, qp, pseudo), qp)
            if settings.pseudo_label.train_ra:
                ra = stages.better(_learn_pseudo_labels(stages, ra, pseudo), ra)
        report.stage("pseudo_label", qp, ra, train=selection)

    # Stage 3: RA rewards QP's candidates.
    if ra and settings.ranking_analysis:
        report.ranking(qp, ra)
    if ra and settings.reinforce.enabled:
        qp, custom = reinforce(stages, qp, ra, base_forms)
        report.stage("reinforce", qp, valid=custom)

    job.run.finish(lambda folder: stages.export(qp, folder))


def _learn_pseudo_labels(stages: Stages, model: Model, pseudo: Labels) -> Model:
    settings, real = stages.settings.pseudo_label, stages.labelled
    match settings.scenario:
        case "cross_domain":
            return stages.learn("pseudo_label", model.role, pseudo, settings, start=model)
        case "scratch":
            return stages.learn("pseudo_label", model.role, pseudo, settings)
        case "joint":
            both = Labels([pseudo.key, real.key], [*pseudo.turns, *real.turns])
            return stages.learn("pseudo_label", model.role, both, settings)
        case "low_resource":
            restarted = stages.learn("pseudo_label/restart", model.role, pseudo, settings)
            return stages.learn("pseudo_label", model.role, real, stages.settings.supervised, start=restarted)
