"""T5 on the fast path."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rejoinder.policies.engine.architectures import t5_stack
from rejoinder.policies.engine.decoder import Decoder, DecoderCache
from rejoinder.policies.engine.decoding import Bans, decode
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.layout import Layout


class PackedT5:
    """Encodes a source once, however many outputs it has, and pads nothing but attention."""

    def __init__(self, model: Any, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens
        config, special = model.config, model.generation_config
        scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        self.encoder = t5_stack(model.encoder)
        self.decoder = Decoder(
            t5_stack(model.decoder),
            lambda x: model.lm_head(x * scale),
            start=special.decoder_start_token_id,
            end=special.eos_token_id,
        )

    def _encode(self, sources: Sequence[Tokens]) -> tuple[Tensor, Layout]:
        layout = Layout([len(source) for source in sources], self.model.device)
        tokens = torch.tensor(list(chain.from_iterable(sources)), device=layout.device)
        return self.encoder.encode(self.model.encoder.embed_tokens(tokens), layout), layout

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        return decode(
            DecoderCache(self.decoder, *self._encode(states), self.max_tokens), decoding, self.max_tokens, bans
        )

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self.decoder.score(*self._encode(states), outputs, temperature)
