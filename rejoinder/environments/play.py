"""The one loop in which an agent and an environment take turns, in many episodes at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from rejoinder.data.records import Turn
from rejoinder.policies.episodes import Episode, Groups, episodes_of
from rejoinder.policies.speakers import Speaker
from rejoinder.seeds import derive_seed

END = "[END]"


class Environment:
    """What the agent talks with. It adds to an episode's `said`, and ends it by giving it an `ending`."""

    def start(self, episodes: Sequence[Episode], seed: int) -> None:
        """Prepare these episodes, before the agent first speaks. It may offer them `tools`."""

    def call(self, episodes: Sequence[Episode]) -> None:
        """Add the results of the tool calls in the agent's newest message."""

    def finish(self, episodes: Sequence[Episode]) -> None:
        """Close these episodes, which have all ended."""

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
        kinds, vectors, memory = [True] * self.exploring + [False] * self.episodes, dict[str, Any](), dict[Any, Any]()
        groups = [[Episode(task, exploring=kind, vectors=vectors, memory=memory) for kind in kinds] for task in tasks]
        self.environment.start(episodes := episodes_of(groups), seed)
        for number in count():
            if not (live := [episode for episode in episodes if not episode.ending]):
                break
            for episode, step in zip(live, self.agent(live, derive_seed(seed, number, "agent")), strict=True):
                episode.take(step)
            self._react(live, derive_seed(seed, number, "environment"))
        self.environment.finish(episodes)
        memory.clear()
        return groups

    def _react(self, episodes: list[Episode], seed: int) -> None:
        """Answer each episode's newest message.

        In one round, some episodes may be calling tools while others hear from the user.
        """
        if calling := [each for each in episodes if each.steps[-1].message]:
            self.environment.call(calling)
        spoken = [each for each in episodes if not each.steps[-1].message]
        for last in (False, True):
            if own := [each for each in spoken if (len(each.replies) == self.turns) == last]:
                self.environment.answer(own, seed, last)
                for episode in own:
                    episode.ending = episode.ending or ("turn_limit" if last else None)


@dataclass
class SimulatedUser(Environment):
    """A speaker who answers the agent, and who ends the conversation by saying nothing or `END`."""

    user: Speaker

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        for episode, step in zip(episodes, self.user(episodes, seed) if episodes and not last else (), strict=False):
            words, ends, _ = step.output.text.partition(END)
            if words.strip():
                episode.said.append({"role": "user", "content": words.strip()})
            if ends or not words:
                episode.ending = episode.ending or "user_end"
