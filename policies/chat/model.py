"""A Hugging Face language model as an agent or a user. Its state is the token ids of its prompt."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rejoinder.data.records import Role
from rejoinder.policies.chat.template import ChatInput, as_the_user_sees
from rejoinder.policies.engine.batching import inference_batches
from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.language_models import add_adapters, load_model, set_generation, token_policy
from rejoinder.policies.engine.through_forward import longest_forms
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import ChatSettings
from rejoinder.policies.speakers import MAX_SCORED_TOKENS, DialoguePolicy
from rejoinder.seeds import derive_seed


class ChatModel(DialoguePolicy):
    def __init__(self, folder: Path, settings: ChatSettings) -> None:
        super().__init__()
        self.settings, self.input = settings, ChatInput(folder, settings.prompt_tokens, settings.window)
        self.vocabulary = self.input.vocabulary
        self.model: Any = load_model(folder)
        self.causal = not self.model.config.is_encoder_decoder
        if (positions := getattr(self.model.config, "max_position_embeddings", None)) is not None:
            self.longest_reply = min(MAX_SCORED_TOKENS, positions - settings.prompt_tokens * self.causal)
        sampling = {"do_sample": True, "temperature": settings.temperature, "top_k": 0}
        set_generation(self.model, self.input.tokenizer, self.vocabulary.end, settings.reply_tokens, **sampling)
        self._merge = add_adapters(self.model, settings.lora_rank) if settings.lora_rank else None
        self._policy = token_policy(self.model, settings.reply_tokens)

    def save(self, folder: Path) -> None:
        """As a plain model. With adapters, this one cannot be used afterwards."""
        if self._merge:
            self._merge()
        self.model.save_pretrained(folder)
        self.input.tokenizer.save_pretrained(folder)

    def read(self, episodes: Sequence[Episode], role: Role, embed: Any = None) -> list[Tokens]:
        if role == "user":
            return [
                self.input.prompt(as_the_user_sees(e.messages, e.fields, self.settings.user_prompt)) for e in episodes
            ]
        return [self.input.prompt(each.messages, each.fields.get("tools") or None) for each in episodes]

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        counts = bans.counts if bans else np.full(len(states), decoding.count)
        # A row's copy of its prompt's cache is far cheaper than reading the prompt.
        costs = [len(prompt) * (3 + int(count)) // 8 + 1 for prompt, count in zip(states, counts, strict=True)]
        found: dict[int, list[Candidate]] = {}
        for number, batch in enumerate(inference_batches(costs, self.model.device)):
            how = replace(decoding, seed=derive_seed(decoding.seed, number))
            groups = self._policy.generate([states[at] for at in batch], how, bans.of(batch) if bans else None)
            found.update(zip(batch, groups, strict=True))
        return [found[at] for at in range(len(states))]

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self._policy.score(states, outputs, temperature)

    def cost(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]]) -> int:
        pairs = list(zip(states, outputs, strict=True))
        if self.causal and all(len(group) == 1 for group in outputs):
            return sum(map(len, longest_forms([prompt + group[0] for prompt, group in pairs])[0]))
        return sum(len(prompt) + sum(map(len, group)) for prompt, group in pairs)
