"""The one loop in which an agent and an environment take turns, in many episodes at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rejoinder.data.records import Turn
from rejoinder.policies.episodes import Episode, Groups, episodes_of
from rejoinder.policies.speakers import Speaker
from rejoinder.seeds import derive_seed


class Environment:
    """What the agent talks with. It adds to an episode's `said`, and ends it by giving it an `ending`."""

    def start(self, episodes: Sequence[Episode]) -> None:
        """Prepare these episodes, before the agent first speaks."""

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        """React to the agent's newest message in each. If that was its `last`, no more words are needed."""


@dataclass
class Play:
    """Plays a group of episodes from each task. They advance together, so that timing cannot change a result."""

    agent: Speaker
    environment: Environment
    turns: int
    episodes: int = 1
    exploring: int = 0
    """How many more of each group's episodes explore."""

    def __call__(self, tasks: Sequence[Turn], seed: int) -> Groups:
        kinds, vectors = [True] * self.exploring + [False] * self.episodes, dict[str, Any]()
        groups = [[Episode(task, exploring=kind, vectors=vectors) for kind in kinds] for task in tasks]
        self.environment.start(live := episodes_of(groups))
        for turn in range(self.turns):
            if live := [episode for episode in live if not episode.ending]:
                for episode, step in zip(live, self.agent(live, derive_seed(seed, turn, "agent")), strict=True):
                    episode.take(step)
                self.environment.answer(live, derive_seed(seed, turn, "environment"), last=turn + 1 == self.turns)
        for episode in live:
            episode.ending = episode.ending or "turn_limit"
        return groups


@dataclass
class SimulatedUser(Environment):
    """A speaker who answers the agent, and who ends the conversation by saying nothing."""

    user: Speaker

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        for episode, step in zip(episodes, self.user(episodes, seed) if episodes and not last else (), strict=False):
            if step.output.text:
                episode.said.append({"role": "user", "content": step.output.text})
            else:
                episode.ending = "user_end"
