"""RA as the reward model of SemiDQG's Stage 3."""

from collections.abc import Callable, Sequence

from rejoinder.data.records import Turn
from rejoinder.data.words import words
from rejoinder.policies.engine.batching import score_in_batches
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.episodes import Episode, Groups, Step, outputs_of
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.rewards.base_forms import base_form
from rejoinder.rewards.settings import QueryRewardSettings


def rank_rewards(scores: Sequence[float], power: float = 1.0) -> list[float]:
    """Eq. 5, with ranks from 0. Equal scores share a rank."""
    return [(1 + sum(other > score for other in scores)) ** -power for score in scores]


def _favouring_base_forms(scores: Sequence[float], queries: Sequence[str], turn: Turn) -> list[float]:
    """A base form gets the best score of any form of it, since RA copies what was typed. The other forms come last."""
    forms = [base_form(query, turn) for query in queries]
    best = dict(sorted(zip(forms, scores, strict=True)))
    return [best[form] if form == query else min(scores) - 1 for query, form in zip(queries, forms, strict=True)]


class RaScorer:
    def __init__(self, ra: QueryProducer, settings: QueryRewardSettings, base_forms: bool = False) -> None:
        self.ra, self.settings, self.base_forms = ra, settings, base_forms

    def _sources(self, turns: Sequence[Turn]) -> list[Tokens]:
        return [source.tokens for source in self.ra.input.sources(turns, with_response=True)]

    def propose(self, count: int, groups: Groups) -> None:
        """Add RA's own queries, and base forms, to the groups. REINFORCE can only teach a query that is a candidate."""
        turns = [group[0].task for group in groups]
        own = self.ra.generate(self._sources(turns), Decoding(count)) if count else [[] for _ in turns]
        for turn, group, found in zip(turns, groups, own, strict=True):
            old, new = outputs_of(group), {each.text: each for each in found}
            for each in (*old, *found) if self.base_forms else ():
                text = base_form(each.text, turn)
                new.setdefault(text, each._replace(tokens=self.ra.input.target(text), text=text))
            added = (each._replace(proposed=True) for text, each in new.items() if all(text != o.text for o in old))
            group += [Episode(turn).take(Step(each, group[0].steps[0].state)) for each in added]

    def __call__(self, groups: Groups) -> list[float]:
        """Return Eq. 4 or 5 for each candidate."""
        settings, turns, candidates = self.settings, [group[0].task for group in groups], [*map(outputs_of, groups)]
        outputs = [[each.tokens for each in group] for group in candidates]
        logprobs = iter(score_in_batches(self.ra, self._sources(turns), outputs).tolist())
        rewards: list[float] = []
        for turn, group in zip(turns, candidates, strict=True):
            bonus = self._bonus(turn)
            scores = [next(logprobs) / (len(c.tokens) if settings.score == "mean" else 1) + bonus(c) for c in group]
            if self.base_forms:
                scores = _favouring_base_forms(scores, [each.text for each in group], turn)
            rewards += rank_rewards(scores, settings.rank_power) if settings.kind == "rank" else scores
        return rewards

    def _bonus(self, turn: Turn) -> Callable[[Candidate], float]:
        settings = self.settings
        replies = [message.text for message in turn.nearby() if message.role == "assistant"]
        places = [
            *((settings.dialogue_bonus / len(replies), reply) for reply in replies),
            (settings.response_bonus, turn.response),
            (settings.opening_bonus, turn.context or (turn.messages[0].text if turn.position else "")),
        ]
        used = [(weight, set(words(text))) for weight, text in places if weight]

        def bonus(candidate: Candidate) -> float:
            asked = set(words(candidate.text))
            shares = sum(weight * len(asked & there) for weight, there in used) / max(len(asked), 1)
            return shares + settings.token_bonus * len(candidate.tokens)

        return bonus
