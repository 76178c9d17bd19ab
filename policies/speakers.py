"""Speakers: conversations in, and the next message of each out. The agent and the simulated user are both speakers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from rejoinder.data.records import Role
from rejoinder.policies.chat.calls import calling_message
from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.vocabulary import Vocabulary
from rejoinder.policies.episodes import Episode, Step

Speaker = Callable[[Sequence[Episode], int], list[Step]]
"""Given episodes and a seed, it returns a step for each."""
Embed = Callable[[Sequence[str]], np.ndarray]

MAX_SCORED_TOKENS = 512
"""Of a longer utterance, only the start is learned and scored."""


class DialoguePolicy(nn.Module):
    """A model that can speak. What a state is, such as a prompt's token ids, is up to the model."""

    settings: Any
    vocabulary: Vocabulary
    longest_reply = MAX_SCORED_TOKENS
    shares_prefixes = False
    """Whether states that begin alike cost less when they are scored together."""

    def read(self, episodes: Sequence[Episode], role: Role, embed: Any) -> list[Any]:
        """Return the state in which it speaks next in each episode, in that role."""
        raise NotImplementedError

    def generate(self, states: Sequence[Any], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        raise NotImplementedError

    def score(self, states: Sequence[Any], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        raise NotImplementedError

    def cost(self, states: Sequence[Any], outputs: Sequence[Sequence[Tokens]]) -> int:
        """Return the number of tokens that it takes to score these together."""
        raise NotImplementedError


class ModelSpeaker:
    """A local model that samples each message. Episodes that have not yet diverged share one state."""

    def __init__(
        self,
        model: DialoguePolicy,
        role: Role = "assistant",
        embed: Embed | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> None:
        """The temperature is the model's own by default. At 0 it decodes greedily."""
        self.model, self.role, self.embed, self.max_tokens = model, role, embed, max_tokens
        self.temperature = model.settings.temperature if temperature is None else temperature

    def __call__(self, episodes: Sequence[Episode], seed: int) -> list[Step]:
        alike: dict[Any, list[Episode]] = {}
        for episode in episodes:
            alike.setdefault((id(episode.task), repr(episode.said)), []).append(episode)
        groups, steps = list(alike.values()), {}
        states = self.model.read([group[0] for group in groups], self.role, self.embed)
        decoding = Decoding(
            1, self.temperature > 0, self.temperature or 1.0, seed, None, self.max_tokens, episodes[0].memory
        )
        for group, state, outputs in zip(groups, states, self.sample(groups, states, decoding), strict=True):
            texts = self.model.vocabulary.decode([each.tokens for each in outputs])
            for episode, output, text in zip(group, outputs, texts, strict=True):
                steps[id(episode)] = step = Step(output._replace(text=text), state)
                if episode.tools and self.role == "assistant":
                    step.message = calling_message(text, len(episode.said))
        return [steps[id(episode)] for episode in episodes]

    def sample(self, groups: list[list[Episode]], states: list[Any], decoding: Decoding) -> list[list[Candidate]]:
        """Return an output for each episode of each group."""
        none = np.zeros((sum(map(len, groups)), 0), int)
        return self.model.generate(states, decoding, Bans(np.array([len(group) for group in groups]), none, none))
