"""A recipe, an environment and a reward in one file. The task can be solved only by crediting earlier turns.

rejoinder train examples/patience.py:RECIPE data.train=tasks.jsonl --out runs/patience
"""

from dataclasses import replace
from typing import Any

from rejoinder.actors.worker import Part
from rejoinder.environments.play import Environment
from rejoinder.policies.episodes import Episode, Groups, episodes_of
from rejoinder.recipes.agent import recipe
from rejoinder.recipes.agent.settings import AgentRunSettings
from rejoinder.recipes.catalogue import RECIPES


class PatienceSettings(AgentRunSettings):
    password: str = "tea"
    """The word that costs a little in the first reply, and pays in the third."""


class Waiting(Environment):
    def answer(self, episodes: list[Episode], seed: int, last: bool) -> None:
        for episode in episodes:
            episode.said.append({"role": "user", "content": "so"})


class Investment:
    def __init__(self, password: str) -> None:
        self.password = password

    def __call__(self, groups: Groups) -> list[list[float]]:
        invested = [self.password in episode.steps[0].output.text for episode in episodes_of(groups)]
        return [[-0.1 * each, 0.0, 1.0 * each] for each in invested]


def train(job: Any, settings: PatienceSettings, tasks: Any) -> None:
    settings = settings.model_copy(update={"environment": settings.environment.model_copy(update={"turns": 3})})
    recipe.train(job, settings, tasks, Waiting(), {"investment": Part(Investment, settings.password)})


RECIPE = replace(RECIPES["agent"], settings=PatienceSettings, train=train)
