"""A Hugging Face language model as an agent or a user. Its state is the token ids of its prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig

from rejoinder.data.records import Entry, Role
from rejoinder.policies.chat.template import ChatInput, as_the_user_sees
from rejoinder.policies.engine.batching import batches_by_length, inference_batches
from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.language_models import load_model, set_generation, token_policy, with_adapters
from rejoinder.policies.engine.memory import tokens_that_fit
from rejoinder.policies.engine.shared_prefixes import CACHED_TOKENS, SharedPrefixes, unshared_tokens
from rejoinder.policies.engine.through_forward import longest_forms
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import ChatSettings
from rejoinder.policies.speakers import MAX_SCORED_TOKENS, DialoguePolicy
from rejoinder.seeds import derive_seed

_MOST_ROWS = {"cpu": 64, "cuda": 1024}
"""To decode more at once takes memory, and gains little speed."""


class ChatModel(DialoguePolicy):
    def __init__(self, folder: Path, settings: ChatSettings, user_fields: Sequence[str] = ("persona", "goal")) -> None:
        """As a user, it is shown those fields of its record."""
        super().__init__()
        self.settings, self.input = settings, ChatInput(folder, settings.prompt_tokens, settings.window)
        self.folder, self.user_fields, self.vocabulary = folder, user_fields, self.input.vocabulary
        self.model: Any = load_model(folder, dtype="auto" if settings.lora_rank else torch.float32)
        self.causal = not self.model.config.is_encoder_decoder
        if (positions := getattr(self.model.config, "max_position_embeddings", None)) is not None:
            self.longest_reply = min(MAX_SCORED_TOKENS, positions - settings.prompt_tokens * self.causal)
        self._generation = self.model.generation_config
        sampling = {"do_sample": True, "temperature": settings.temperature, "top_k": 0}
        set_generation(self.model, self.input.tokenizer, self.vocabulary.end, self.longest_reply, **sampling)
        self._adapters = with_adapters(self.model, settings.lora_rank)
        self._policy = token_policy(self.model, settings.reply_tokens)
        self.shares_prefixes = isinstance(self._policy, SharedPrefixes)
        self.shardable = self.shares_prefixes and not settings.lora_rank

    def save(self, folder: Path, adapter: Path | None = None, base: str = "") -> None:
        """Save it as a plain model in its base's precision, and any adapters for PEFT. It cannot be used afterwards."""
        if self._adapters:
            if adapter:
                self._adapters.peft_config["default"].base_model_name_or_path = base
                self._adapters.save_pretrained(adapter, save_embedding_layers=False)
                (adapter / "README.md").unlink()
                self.input.tokenizer.save_pretrained(adapter)
            self._adapters.merge_and_unload()
        self.model.to(AutoConfig.from_pretrained(self.folder).dtype or torch.float32).save_pretrained(folder)
        self.input.tokenizer.save_pretrained(folder)
        if self.causal:  # A sequence-to-sequence base's settings are for some other task.
            own, ends = self._generation, self._generation.eos_token_id
            own.eos_token_id = list(
                dict.fromkeys([self.vocabulary.end, *np.ravel([] if ends is None else ends).tolist()])
            )
            if not (own.max_new_tokens or own.max_length):  # `generate` would stop after 20 tokens.
                own.max_new_tokens = self.longest_reply
            own._from_model_config = False
            own.to_json_file(folder / "generation_config.json")

    def read(self, episodes: Sequence[Episode], role: Role, embed: Any = None) -> list[Tokens]:
        return [self.prompt(e.messages, e.fields | ({"tools": e.tools} if e.tools else {}), role) for e in episodes]

    def prompt(self, messages: Sequence[Entry], fields: Mapping[str, Any], role: Role) -> Tokens:
        if role == "user":
            return self.input.prompt(as_the_user_sees(messages, fields, self.settings.user_prompt, self.user_fields))
        return self.input.prompt(messages, fields.get("tools") or None)

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        counts = bans.counts if bans else np.full(len(states), decoding.count)
        if self.shares_prefixes:
            budget = CACHED_TOKENS[kind := self.model.device.type]
            least = budget // _MOST_ROWS[kind]
            cached = [max(least, len(prompt)) * int(count) for prompt, count in zip(states, counts, strict=True)]
            batches = batches_by_length(cached, tokens_that_fit(budget))
        else:  # A row's copy of its prompt's cache is far cheaper than reading the prompt.
            costs = [len(prompt) * (3 + int(count)) // 8 + 1 for prompt, count in zip(states, counts, strict=True)]
            batches = inference_batches(costs, self.model.device)
        found: dict[int, list[Candidate]] = {}
        for number, batch in enumerate(batches):
            how = replace(decoding, seed=derive_seed(decoding.seed, number))
            groups = self._policy.generate([states[at] for at in batch], how, bans.of(batch) if bans else None)
            found.update(zip(batch, groups, strict=True))
        return [found[at] for at in range(len(states))]

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self._policy.score(states, outputs, temperature)

    def cost(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]]) -> int:
        pairs = list(zip(states, outputs, strict=True))
        if self.shares_prefixes:
            return unshared_tokens([prompt + output for prompt, group in pairs for output in group])
        if self.causal and all(len(group) == 1 for group in outputs):
            return sum(map(len, longest_forms([prompt + group[0] for prompt, group in pairs])[0]))
        return sum(len(prompt) + sum(map(len, group)) for prompt, group in pairs)
