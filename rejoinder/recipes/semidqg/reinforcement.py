"""Stage 3: samplers write QP's candidates, reward actors judge them, and the learner follows."""

from collections.abc import Sequence
from functools import partial

from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.episodes import Groups
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.evaluation import evaluate
from rejoinder.recipes.semidqg.objectives import PART
from rejoinder.recipes.semidqg.settings import ReinforceSettings
from rejoinder.recipes.semidqg.stages import Model, Stages, as_episodes
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.ra import RaScorer
from rejoinder.rewards.scoring import Scoring, add_reference
from rejoinder.rewards.settings import CreditSettings
from rejoinder.runs.fit import Sampling, Training, fit
from rejoinder.runs.job import CHUNK, Metrics, map_chunks
from rejoinder.runs.rollouts import reward_means


def candidates(producer: QueryProducer, settings: ReinforceSettings, turns: Sequence[Turn], seed: int) -> Groups:
    return producer.episodes(turns, Decoding(settings.candidates, settings.search == "sample", seed=seed))


def _sampling(stages: Stages, qp: Model, ra: Model, base_forms: bool) -> Sampling:
    settings, weights = stages.settings.reinforce, stages.settings.custom_reward.beside(ra=1.0)
    scorer = Part(RaScorer, stages.judge, settings.reward, base_forms)
    rewards = ({"ra": scorer} if weights["ra"] else {}) | stages.job.custom
    producer = stages.producer if settings.refresh else stages.producer.taking("first")
    return Sampling(
        stages.data.unlabelled[: settings.turns],
        play=Part(partial, candidates, producer, settings),
        score=Part(Scoring, rewards, weights, Part(partial, RaScorer.propose, scorer, settings.proposals)),
        credit=partial(credit, CreditSettings(kl=0)),
        reference=Part(partial, add_reference, stages.judge.taking("first"), 1.0),
        fixed={"ra": stages.weights(ra), "first": stages.weights(qp)},
    )


def _validate(stages: Stages, weights: Snapshot) -> Metrics:
    metrics, rows = evaluate(stages.predictor(weights[PART]), stages.data.valid)
    if not stages.job.custom:
        return metrics
    pool, groups = stages.job.rewards, as_episodes(stages.data.valid, [row["query"] for row in rows])
    scored = map_chunks("rewarding", "turns", groups, CHUNK, pool, lambda _, chunk: pool.submit(stages.custom, chunk))
    return {"custom_reward": reward_means(scored).get("custom_reward", 0.0)} | metrics


def reinforce(stages: Stages, qp: Model, ra: Model, base_forms: bool) -> tuple[Model, Metrics]:
    """Return the QP that goes on, and its figures on the user's reward."""
    job, settings, mixed = stages.job, stages.settings.reinforce, stages.settings.custom_reward.mixed

    def merit(metrics: Metrics) -> float:
        return mixed(metrics["f1"], 100 * metrics["custom_reward"]) if job.custom else metrics["f1"]

    def prepare() -> Training:
        sampling, objective = _sampling(stages, qp, ra, base_forms), partial(objectives.reinforce, settings)
        start = {PART: sampling.fixed["first"]}
        return Training(
            settings, range(len(sampling.tasks)), [PART], objective, partial(_validate, stages), merit, start, sampling
        )

    inputs = [qp.task.key, ra.task.key, stages.unlabelled_key, settings, stages.settings.overlap, base_forms]
    trained = Model("qp", fit(job, "reinforce/qp", [*inputs, job.custom_key], prepare))
    if not job.custom:
        return stages.better(trained, qp), {}
    before = job.run.task(
        "reinforce/start", job.custom_key, lambda _: _validate(stages, {PART: stages.weights(qp)})
    ).result
    kept = stages.better(trained, qp, lambda model: merit(before if model is qp else model.task.result["valid"]))
    after = before if kept is qp else trained.task.result["valid"]
    return kept, {"custom_reward_before": before["custom_reward"], "custom_reward": after["custom_reward"]}
