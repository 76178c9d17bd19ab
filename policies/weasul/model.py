"""WeaSuL's built-in policy (section 3.3): the history's encoder, and a BERT decoder over a reply's tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import BertLMHeadModel

from rejoinder.data.records import Role
from rejoinder.policies.engine.architectures import bert_stack
from rejoinder.policies.engine.decoder import Decoder, DecoderCache
from rejoinder.policies.engine.decoding import Bans, decode
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.kernels import accelerate
from rejoinder.policies.engine.vocabulary import END, START, Vocabulary
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.speakers import MAX_SCORED_TOKENS, DialoguePolicy, Embed
from rejoinder.policies.weasul.history import ROLES, History, histories
from rejoinder.policies.weasul.history_encoder import HistoryEncoder, bert_config


class DialogueModel(HistoryEncoder, DialoguePolicy):
    def __init__(self, settings: AgentSettings, vector_size: int, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vector_size)
        self.vocabulary = vocabulary
        config = bert_config(
            settings,
            vocab_size=vocabulary.size,
            num_hidden_layers=settings.decoder_layers,
            max_position_embeddings=max(MAX_SCORED_TOKENS, settings.reply_tokens),
            is_decoder=True,
            add_cross_attention=True,
        )
        self.decoder = BertLMHeadModel(config)
        accelerate(self)
        self._decoder = Decoder(bert_stack(self.decoder.bert), self.decoder.cls, START, END)

    @torch.no_grad()
    def start_from(self, bert: Any, tokenizer: Any) -> None:
        """Take a masked language model's first layers. A token of ours gets the mean of the pieces that spell it."""
        given, head, own_head = bert.bert, bert.cls.predictions, self.decoder.cls.predictions
        for stack in (self.encoder, self.decoder.bert):
            for layer, pretrained in zip(stack.encoder.layer, given.encoder.layer, strict=False):
                layer.load_state_dict(pretrained.state_dict(), strict=False)  # It has no cross-attention.
            for name in ("position_embeddings", "token_type_embeddings"):
                rows = getattr(given.embeddings, name).weight[: len(table := getattr(stack.embeddings, name).weight)]
                table[: len(rows)] = rows
            stack.embeddings.LayerNorm.load_state_dict(given.embeddings.LayerNorm.state_dict())
        own_head.transform.load_state_dict(head.transform.state_dict())
        texts = self.vocabulary.decode([(token,) for token in range(self.vocabulary.size)])
        spellings = tokenizer(texts, add_special_tokens=False)["input_ids"]
        spellings[START], spellings[END] = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
        for token, pieces in enumerate(spellings):
            if pieces:
                own_head.decoder.weight[token] = head.decoder.weight[pieces].mean(0)
                own_head.decoder.bias[token] = head.decoder.bias[pieces].mean()

    def read(self, episodes: Sequence[Episode], role: Role, embed: Embed) -> list[History]:
        return histories([(each, None) for each in episodes], ROLES.index(role), self.settings.window, embed)

    @torch.no_grad()
    def generate(
        self, states: Sequence[History], decoding: Decoding, bans: Bans | None = None
    ) -> list[list[Candidate]]:
        limit = self.settings.reply_tokens
        return decode(DecoderCache(self._decoder, *self.encode(states), limit), decoding, limit, bans)

    def score(self, states: Sequence[History], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self._decoder.score(*self.encode(states), outputs, temperature)

    def cost(self, states: Sequence[History], outputs: Sequence[Sequence[Tokens]]) -> int:
        return sum(len(state.speakers) for state in states) + sum(len(each) for group in outputs for each in group)
