"""Hugging Face sequence-to-sequence models as policies over token ids."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rejoinder.policies.architectures import t5_stack
from rejoinder.policies.decoder import Decoder
from rejoinder.policies.decoding import decode
from rejoinder.policies.interface import Candidate, Decoding, Policy, Tokens
from rejoinder.policies.kernels import accelerate
from rejoinder.policies.layout import Layout


def seq2seq_policy(model: Any, max_tokens: int) -> Policy[Tokens]:
    accelerate(model)
    return (PackedT5 if model.config.model_type in ("t5", "mt5") else ThroughGenerate)(model, max_tokens)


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
    def generate(self, states: Sequence[Tokens], decoding: Decoding) -> list[list[Candidate]]:
        return decode(self.decoder, *self._encode(states), decoding, self.max_tokens)

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self.decoder.score(*self._encode(states), outputs, temperature)


class ThroughGenerate:
    """Any other architecture, by its own `generate` and `forward`."""

    def __init__(self, model: Any, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens

    def _pad(self, rows: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        width = max(map(len, rows))
        padded = [[*row, *[self.model.config.pad_token_id] * (width - len(row))] for row in rows]
        mask = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
        return torch.tensor(padded, device=self.model.device), mask.to(self.model.device)

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding) -> list[list[Candidate]]:
        tokens, mask = self._pad(states)
        if decoding.sample:
            search = {"do_sample": True, "num_beams": 1, "temperature": decoding.temperature, "top_k": 0}
        else:
            search = {"num_beams": decoding.count, "early_stopping": decoding.count > 1}
        with torch.random.fork_rng():
            torch.manual_seed(decoding.seed)
            rows = self.model.generate(
                tokens,
                attention_mask=mask.long(),
                max_new_tokens=self.max_tokens,
                num_return_sequences=decoding.count,
                **search,
            )[:, 1:].tolist()
        end = self.model.generation_config.eos_token_id
        flat = [tuple(row[: row.index(end) + 1] if end in row else row) for row in rows]
        outputs = [flat[at : at + decoding.count] for at in range(0, len(flat), decoding.count)]
        logprobs = iter(self.score(states, outputs, decoding.temperature).tolist())
        return [[Candidate(output, next(logprobs), output[-1] != end) for output in group] for group in outputs]

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        tokens, mask = self._pad(states)
        flat = list(chain.from_iterable(outputs))
        targets, real = self._pad(flat)
        inputs, _ = self._pad([(self.model.generation_config.decoder_start_token_id, *row[:-1]) for row in flat])
        owners = [index for index, group in enumerate(outputs) for _ in group]
        encoded = self.model.get_encoder()(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        logits = self.model(
            encoder_outputs=(encoded[owners],), attention_mask=mask[owners].long(), decoder_input_ids=inputs
        ).logits
        logprobs = (logits.float() / temperature).log_softmax(-1).gather(2, targets[:, :, None])[:, :, 0]
        return logprobs.masked_fill(~real, 0.0).sum(1)
