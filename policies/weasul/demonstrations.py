"""Human turns in the form that an agent or a user learns them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from torch import Tensor

from rejoinder.data.streams import chunks
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.episodes import Episode
from rejoinder.policies.losses import Term
from rejoinder.policies.speakers import DialoguePolicy
from rejoinder.policies.weasul.history import ROLES, Example

_TURNS_TOGETHER = 8


class Demonstration(NamedTuple):
    """Neighbouring human turns of one dialogue. A causal model scores them together for the cost of the last."""

    states: list[Any]
    replies: list[Tokens]
    cost: int

    @property
    def tokens(self) -> int:
        return sum(map(len, self.replies))


def state_before(model: DialoguePolicy, example: Example) -> Any:
    if not model.settings.model:  # The corpus already holds the built-in model's vectors.
        return example.history
    return model.read([Episode(example.turn)], ROLES[example.history.next_speaker], None)[0]


def demonstrations(model: DialoguePolicy, examples: Sequence[Example]) -> list[Demonstration]:
    encoded, found = iter(model.vocabulary.encode([each.text for each in examples])), []
    for _, dialogue in groupby(examples, lambda each: each.dialogue):
        for turns in chunks(dialogue, _TURNS_TOGETHER):
            states, replies = (
                [state_before(model, t) for t in turns],
                [next(encoded)[: model.longest_reply] for _ in turns],
            )
            found.append(Demonstration(states, replies, model.cost(states, [[reply] for reply in replies])))
    return found


def log_likelihood(model: DialoguePolicy, shown: Sequence[Demonstration]) -> Tensor:
    """Return the sum over all their tokens."""
    return model.score(
        [state for each in shown for state in each.states], [[r] for each in shown for r in each.replies]
    ).sum()


def likelihood_term(model: DialoguePolicy, shown: Sequence[Demonstration], name: str) -> Term:
    """Return the supervised loss, averaged over the tokens."""
    tokens = sum(each.tokens for each in shown)
    return Term(
        lambda batch: {name: -log_likelihood(model, batch) / tokens}, shown, [each.cost for each in shown], True
    )
