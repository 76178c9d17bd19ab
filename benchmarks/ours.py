"""SemiDQG's phases through the same workers and learner as a `--local` run. The learning rate is zero."""

from collections.abc import Sequence
from functools import partial

from benchmarks.bench import Bench
from rejoinder.actors.learner import TextLearner
from rejoinder.actors.runtime import local_runtime
from rejoinder.actors.settings import ResourceSettings
from rejoinder.actors.weights import Version
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.episodes import Groups
from rejoinder.policies.losses import Batch, Objective
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.settings import ReinforceSettings
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.ra import RaScorer
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.settings import CreditSettings

BEAMS = 10
SEED = 0


class Ours:
    def __init__(self, bench: Bench, precision: str = "fp32", pool_precision: str = "fp32") -> None:
        resources = ResourceSettings(threads=bench.threads, gpus=int(bench.device == "cuda"))
        self.runtime = local_runtime(resources)
        self.samplers, self.rewards = self.runtime.start_pools(pool_precision)
        self.threads, self.settings = bench.threads, ReinforceSettings(candidates=BEAMS)
        self.model, ra = (
            Part(QueryProducer.load, bench.producer_folder, bench.input, weights=name)
            for name in (objectives.PART, "ra")
        )
        self.scoring = Part(Scoring, {"ra": Part(RaScorer, ra, self.settings.reward)})
        self.runtime.train_with({objectives.PART: self.model}, precision, SEED)

    def publish(self) -> Version:
        return self.runtime.learners.call(TextLearner.publish, [objectives.PART])[objectives.PART]

    def beams(self, turns: Sequence[Turn], weights: Version | None = None) -> Groups:
        given = {objectives.PART: weights} if weights else {}
        return self.samplers.run(QueryProducer.episodes, self.model, turns, Decoding(BEAMS), weights=given)

    def score(self, sampled: Groups) -> Groups:
        return self.rewards.run(self.scoring, sampled)

    def step(self, objective: Objective, batch: Batch) -> dict[str, float]:
        return self.runtime.learners.call(TextLearner.step, objective, batch, 0.0, SEED, self.threads)

    def update(self, scored: Groups) -> float:
        """Returns the gradient's norm."""
        credit(CreditSettings(kl=0), scored)
        return self.step(partial(objectives.reinforce, self.settings), Batch([], scored, seed=SEED))[
            "producer_gradient_norm"
        ]

    def warm_up(self, turns: Sequence[Turn]) -> None:
        self.update(self.score(self.beams(turns)))
