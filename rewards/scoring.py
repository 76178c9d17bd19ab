"""What a reward actor does with groups of episodes: it asks each reward by name, and mixes their numbers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.batching import score_in_batches
from rejoinder.policies.episodes import (
    FAILED,
    Episode,
    Groups,
    Step,
    by_state,
    episodes_of,
    learned_from,
    states_and_outputs,
    steps_of,
)

Reward = Callable[[Groups], Iterable[float | Sequence[float | None] | None]]
"""For each episode in order, it returns a number, or a list with one for each step. None means "does not apply"."""


@dataclass
class Scoring:
    rewards: Mapping[str, Reward]
    weights: Mapping[str, float] = field(default_factory=dict)
    """A reward that is not named here, such as an environment's own, has the weight 1."""
    extend: Callable[[Groups], None] | None = None
    """Adds episodes that another model proposes."""

    def __call__(self, groups: Groups) -> Groups:
        if self.extend:
            self.extend(groups)
        going = [own for group in groups if (own := [each for each in group if each.ending != FAILED])]
        episodes = episodes_of(going)
        for name, reward in self.rewards.items() if going else ():
            for episode, found in _paired(name, episodes, reward(going)):
                for owner, value in (
                    _paired(name, episode.steps, found) if isinstance(found, list | tuple) else [(episode, found)]
                ):
                    owner.rewards |= {} if value is None else {name: float(value)}
        owners: list[Episode | Step] = [*episodes, *steps_of(episodes)]
        for each in owners:
            each.reward = sum(self.weights.get(name, 1.0) * value for name, value in each.rewards.items())
            if not math.isfinite(each.reward):
                raise RejoinderError(f"A reward is not a finite number: {each.rewards}.")
        return groups


def _paired(name: str, owners: Sequence[Any], found: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
    if len(values := list(found)) != len(owners):
        raise RejoinderError(f"The reward `{name}` gave {len(values)} values where {len(owners)} were needed.")
    return zip(owners, values, strict=True)


def add_reference(model: Any, temperature: float, groups: Groups) -> Groups:
    """Give each step its log-probability under this model, from which the KL divergence is estimated."""
    items = by_state(steps_of(episodes_of(learned_from(groups))))
    logprobs = score_in_batches(model, *states_and_outputs(items), temperature).tolist() if items else []
    for step, logprob in zip((step for item in items for step in item), logprobs, strict=True):
        step.reference = logprob
    return groups
