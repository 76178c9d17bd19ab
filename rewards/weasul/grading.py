"""Weak labels: what the quality modules and the estimator make of simulated and of human turns."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from rejoinder.policies.episodes import Episode, Groups, episodes_of, steps_of
from rejoinder.policies.speakers import Embed
from rejoinder.policies.weasul.history import AGENT, Corpus, Example, History, histories
from rejoinder.rewards.settings import Module, QualitySettings
from rejoinder.rewards.weasul.estimator import CATEGORIES, VERY_HIGH, Estimator, Transitions, categorise
from rejoinder.rewards.weasul.negatives import replace_turn
from rejoinder.rewards.weasul.quality import MODULES, Modules, lowest_logits, probabilities


def transitions_of(groups: Groups) -> Transitions:
    """Return the pair that each graded step makes."""
    rows = (step.notes["transition"] for step in steps_of(episodes_of(groups)))
    return Transitions(*map(np.array, zip(*rows, strict=True)))


def _by_episode(values: np.ndarray, episodes: Sequence[Episode]) -> list[list[float]]:
    rest = iter(values.tolist())
    return [list(islice(rest, len(episode.steps))) for episode in episodes]


def estimator_reward(estimator: Estimator, discount: float, groups: Groups) -> list[list[float]]:
    """Return f for each step, once `Grader.reward` has graded it."""
    return _by_episode(estimator(transitions_of(groups), discount).cpu().numpy(), episodes_of(groups))


def join_transitions(parts: Sequence[Transitions]) -> Transitions:
    return Transitions(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _previous(logits: np.ndarray, first: Sequence[bool]) -> np.ndarray:
    return np.where(np.array(first)[:, None], np.float32(0), np.roll(logits, 1, 0))


class Grader(NamedTuple):
    modules: Modules
    settings: QualitySettings
    heeded: Sequence[Module] = MODULES

    def _masked(self, logits: np.ndarray) -> np.ndarray:
        return np.where([name in self.heeded for name in MODULES], logits, np.float32("nan"))

    def reward(self, embed: Embed, groups: Groups) -> list[list[float]]:
        """Return each step's lowest logit, from the turns up to it alone, and note its scores and its transition."""
        episodes = episodes_of(groups)
        steps, places = steps_of(episodes), [(each, step.position + 1) for each in episodes for step in each.steps]
        stretches = histories(places, 1 - AGENT, self.modules.settings.window + 1, embed)
        logits, actions = self.modules.grade(stretches)
        logits = self._masked(logits)
        states = self.modules.states([History(each.vectors[:-1], each.speakers[:-1], AGENT) for each in stretches])
        previous = _previous(logits, [step is each.steps[0] for each in episodes for step in each.steps])
        categories = categorise(logits, np.array([bool(step.notes.get("fault")) for step in steps]), self.settings)
        for at, (step, scores) in enumerate(zip(steps, probabilities(logits).tolist(), strict=True)):
            step.notes |= {
                name: None if np.isnan(score) else score for name, score in zip(MODULES, scores, strict=True)
            }
            step.notes["category"] = CATEGORIES[categories[at]]
            step.notes["transition"] = states[at], actions[at], logits[at], previous[at], categories[at]
        return _by_episode(lowest_logits(logits), episodes)

    def human(self, examples: Sequence[Example]) -> Transitions:
        """The corpus's own pairs, which are VeryHigh."""
        logits, actions = self.modules.grade([each.history.then(each.vector) for each in examples])
        logits, states = self._masked(logits), self.modules.states([each.history for each in examples])
        first = [at == 0 or each.dialogue != examples[at - 1].dialogue for at, each in enumerate(examples)]
        return Transitions(states, actions, logits, _previous(logits, first), np.full(len(examples), VERY_HIGH))

    def corrupted(
        self, examples: Sequence[Example], human: Transitions, corpus: Corpus, rng: np.random.Generator
    ) -> Transitions:
        """A bad reply in each human one's place, graded as a simulated one is."""
        stretches = [replace_turn(each, 1, corpus, self.settings, rng).corrupt for each in examples]
        logits, actions = self.modules.grade(stretches)
        logits = self._masked(logits)
        categories = categorise(logits, np.zeros(len(logits), bool), self.settings)
        return human._replace(actions=actions, logits=logits, categories=categories)
