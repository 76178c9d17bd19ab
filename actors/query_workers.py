"""SemiDQG's workers: one that samples candidate queries, and one that judges them."""

from collections.abc import Sequence
from typing import NamedTuple

from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import Version
from rejoinder.actors.worker import Seat, Worker
from rejoinder.data.records import Turn
from rejoinder.policies.interface import Candidate, Decoding, Tokens
from rejoinder.policies.query_producer import QueryProducer
from rejoinder.policies.sentences import SentenceEncoder
from rejoinder.policies.settings import InputSettings
from rejoinder.rewards import similarity
from rejoinder.rewards.interface import Reward
from rejoinder.rewards.ra_scorer import RaScorer
from rejoinder.rewards.settings import QueryRewardSettings, Similarity


class Sampled(NamedTuple):
    """One turn's candidates."""

    source: Tokens
    truncated: bool
    candidates: list[Candidate]
    rewards: Sequence[float] = ()


class _QueryWorker(Worker):
    def __init__(self, seat: Seat, folder: SharedFolder, settings: InputSettings) -> None:
        super().__init__(seat)
        with folder.open() as path:
            self.model = QueryProducer.load(path, settings)
        self.place(self.model)


class Sampler(_QueryWorker):
    def sample(
        self, turns: Sequence[Turn], version: Version | None, decoding: Decoding, with_response: bool = False
    ) -> list[Sampled]:
        self.use(self.model, version)
        sources = self.model.input.sources(turns, with_response)
        groups = self.model.generate([source.tokens for source in sources], decoding)
        return [Sampled(source.tokens, source.truncated, group) for source, group in zip(sources, groups, strict=True)]


class QueryRewardActor(_QueryWorker):
    def __init__(
        self, seat: Seat, folder: SharedFolder, settings: InputSettings, sentences: SharedFolder | None
    ) -> None:
        super().__init__(seat, folder, settings)
        self.measures = {
            "f1": similarity.by_words(similarity.unigram_f1),
            "rouge": similarity.by_words(similarity.rouge),
        }
        if sentences:
            with sentences.open() as path:
                self.measures["sbert"] = similarity.by_vectors(SentenceEncoder(path, self.device, seat.precision))

    def reward(
        self, turns: Sequence[Turn], sampled: Sequence[Sampled], ra: Version | None, settings: QueryRewardSettings
    ) -> list[Sampled]:
        self.use(self.model, ra)
        scorer: Reward[Turn, Candidate] = RaScorer(self.model, settings)
        rewards = scorer(turns, [each.candidates for each in sampled])
        return [each._replace(rewards=given) for each, given in zip(sampled, rewards, strict=True)]

    def similarities(self, queries: Sequence[tuple[str, Sequence[str]]], measure: Similarity) -> list[float]:
        """For each pair of RA's query and QP's queries."""
        pseudo, predicted = zip(*queries, strict=True)
        return similarity.selection_scores(pseudo, predicted, self.measures[measure])
