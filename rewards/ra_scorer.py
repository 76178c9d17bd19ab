"""RA as the reward model of SemiDQG's Stage 3."""

from collections.abc import Sequence

from rejoinder.data.records import Turn
from rejoinder.data.words import words
from rejoinder.policies.interface import Candidate
from rejoinder.policies.query_producer import QueryProducer
from rejoinder.rewards.settings import QueryRewardSettings


def rank_rewards(scores: Sequence[float], power: float = 1.0) -> list[float]:
    """Eq. 5, with ranks from 0. Equal scores share a rank."""
    return [(1 + sum(other > score for other in scores)) ** -power for score in scores]


def response_share(query: str, response: str) -> float:
    asked = set(words(query))
    return len(asked & set(words(response))) / max(len(asked), 1)


class RaScorer:
    def __init__(self, ra: QueryProducer, settings: QueryRewardSettings) -> None:
        self.ra, self.settings = ra, settings

    def __call__(self, states: Sequence[Turn], candidates: Sequence[Sequence[Candidate]]) -> list[list[float]]:
        settings = self.settings
        sources = [source.tokens for source in self.ra.input.sources(states, with_response=True)]
        outputs = [[each.tokens for each in group] for group in candidates]
        logprobs = iter(self.ra.score_in_batches(sources, outputs).tolist())
        rewards = []
        for turn, group in zip(states, candidates, strict=True):
            scores = [next(logprobs) / (len(each.tokens) if settings.score == "mean" else 1) for each in group]
            if settings.response_bonus:
                shares = [response_share(each.text, turn.response) for each in group]
                scores = [score + settings.response_bonus * share for score, share in zip(scores, shares, strict=True)]
            rewards.append(rank_rewards(scores, settings.rank_power) if settings.kind == "rank" else scores)
        return rewards
