"""The paper's Table 6: whether RA orders QP's candidates better than QP does."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.policies.episodes import Episode, outputs_of
from rejoinder.recipes.semidqg.evaluation import Measured, averaged
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.reinforcement import candidates
from rejoinder.recipes.semidqg.stages import Model, Stages
from rejoinder.rewards.ra import RaScorer
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.similarity import best_f1
from rejoinder.runs.job import play_and_score


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Equal scores share the mean of their ranks."""
    return np.sign(scores[:, None] - scores).sum(1)


def compare_orders(group: list[Episode]) -> dict[str, float | None]:
    """A correlation is undefined, and so left out, where either side ties every candidate."""
    gold = np.array([best_f1(each.text, group[0].task.queries) for each in outputs_of(group)])
    by_qp = np.array([each.mean_logprob for each in outputs_of(group)])
    row: dict[str, float | None] = {}
    for name, scores in {"qp": by_qp, "ra": np.array([each.reward for each in group]), "gold": gold}.items():
        varies = np.ptp(scores) and np.ptp(gold)
        row[f"{name}_pearson"] = float(np.corrcoef(_ranks(scores), _ranks(gold))[0, 1]) if varies else None
        row[f"{name}_f1"] = 100 * float(gold[scores.argmax()])
    return row


def analyse(stages: Stages, turns: Sequence[Turn], qp: Model, ra: Model) -> Measured:
    job, settings = stages.job, stages.settings.reinforce
    play = Part(partial, candidates, stages.producer, settings.model_copy(update={"search": "beam"}))
    score = Part(Scoring, {"ra": Part(RaScorer, stages.judge, settings.reward)})
    weights = {PART: stages.weights(qp), "ra": stages.weights(ra)}
    return averaged([*map(compare_orders, play_and_score(job.samplers, play, job.rewards, score, turns, weights, 0))])
