"""SemiDQG's policy. The same model is QP on a history, and RA on a history with its response."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from rejoinder.data.records import Turn
from rejoinder.policies.engine.batching import inference_batches
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.language_models import (
    load_model,
    load_tokenizer,
    set_generation,
    token_policy,
    with_adapters,
)
from rejoinder.policies.episodes import Episode, Groups, Step, outputs_of
from rejoinder.policies.query.input import QueryInput
from rejoinder.policies.settings import InputSettings
from rejoinder.seeds import derive_seed

_ROW_COST = 4
"""A decoding row weighs about as much as this many source tokens, so that many beams make for smaller batches."""


class QueryProducer(nn.Module):
    def __init__(self, model: Any, tokenizer: Any, settings: InputSettings, lora_rank: int | None = None) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        self._adapters = with_adapters(model, lora_rank)
        self.input = QueryInput(tokenizer, settings, causal=not model.config.is_encoder_decoder)
        set_generation(model, tokenizer, self.input.end, settings.query_tokens)
        self.policy = token_policy(model, settings.query_tokens)

    @classmethod
    def load(
        cls, folder: Path, settings: InputSettings, dropout: float | None = None, lora_rank: int | None = None
    ) -> Self:
        return cls(load_model(folder, dropout), load_tokenizer(folder), settings, lora_rank)

    def save(self, folder: Path) -> None:
        """Save it as a plain model. If it has adapters, it cannot be used afterwards."""
        if self._adapters:
            self._adapters.merge_and_unload()
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def cost(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]]) -> int:
        """Return the tokens that it takes to score these. A causal model holds a copy of the source for each output."""
        pairs = zip(states, outputs, strict=True)
        return sum(
            len(state) * (len(group) if self.input.causal else 1) + sum(map(len, group)) for state, group in pairs
        )

    def generate(self, states: Sequence[Tokens], decoding: Decoding) -> list[list[Candidate]]:
        """Queries for each source. Candidates that spell the same query are merged into the first."""
        found: dict[int, list[Candidate]] = {}
        costs = [self.cost([state], [[(0,) * _ROW_COST] * decoding.count]) for state in states]
        for number, batch in enumerate(inference_batches(costs, self.model.device)):
            how = replace(decoding, seed=derive_seed(decoding.seed, number))
            for index, group in zip(batch, self.policy.generate([states[i] for i in batch], how), strict=True):
                unique: dict[str, Candidate] = {}
                for candidate, text in zip(group, self.input.texts([c.tokens for c in group]), strict=True):
                    unique.setdefault(text, candidate._replace(text=text))
                found[index] = list(unique.values())
        return [found[index] for index in range(len(states))]

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self.policy.score(states, outputs, temperature)

    def episodes(self, turns: Sequence[Turn], decoding: Decoding, with_response: bool = False) -> Groups:
        """Return an episode of one step for each of each turn's candidates."""
        sources = self.input.sources(turns, with_response)
        found = self.generate([source.tokens for source in sources], decoding)
        return [
            [Episode(turn).take(Step(each, source.tokens, notes={"truncated": source.truncated})) for each in group]
            for turn, source, group in zip(turns, sources, found, strict=True)
        ]

    def answer(self, turns: Sequence[Turn], count: int = 1, with_response: bool = False) -> Groups:
        """Return queries to be used or measured, which are empty only where the model abstains."""
        return self.episodes(turns, Decoding(count, empty_from=self.input.settings.abstain_from), with_response)

    def queries(self, turns: Sequence[Turn], count: int = 1) -> list[list[str]]:
        """Return up to `count` different queries for each turn, best first, or none if it needs no search."""
        found = [[each.text for each in outputs_of(group)] for group in self.answer(turns, count)]
        return (
            [list(filter(None, texts)) if texts[0] else [] for texts in found]
            if self.input.settings.abstains
            else found
        )
