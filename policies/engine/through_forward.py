"""Any other language model as a policy, by its own `forward` and key-value cache."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rejoinder.policies.engine.decoding import Bans, decode
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.kernels import pick_logprobs

_ATTENTION = "(full|sliding|chunked)_attention"


def _pad(rows: Sequence[Tokens], device: torch.device, left: bool = False) -> tuple[Tensor, Tensor]:
    """Return the rows padded to one width, and a mask. Nothing reads the padding, so any token serves."""
    width, lengths = max(map(len, rows)), torch.tensor([len(row) for row in rows])[:, None]
    mask = torch.arange(width) >= width - lengths if left else torch.arange(width) < lengths
    padded = torch.zeros(mask.shape, dtype=torch.long).masked_scatter(mask, torch.tensor(list(chain(*rows))))
    return padded.to(device), mask.to(device)


def longest_forms(sequences: Sequence[Tokens]) -> tuple[list[Tokens], list[int]]:
    """The sequences that begin no other one, and for each sequence the place of one of those that it begins."""
    longest: list[Tokens] = []
    places = [0] * len(sequences)
    for at in sorted(range(len(sequences)), key=sequences.__getitem__, reverse=True):
        if not longest or longest[-1][: len(sequences[at])] != sequences[at]:
            longest.append(sequences[at])
        places[at] = len(longest) - 1
    return longest, places


class _ForwardCache:
    """A model that reads each source once, however many outputs go on from it."""

    def __init__(self, model: Any, states: Sequence[Tokens]) -> None:
        self.model, self.device, self.sources = model, model.device, len(states)
        self.end, self.causal = model.generation_config.eos_token_id, not model.config.is_encoder_decoder
        self.prompts, mask = _pad(states, self.device, left=self.causal)
        self.mask = mask.long()
        self.cache: Any = None
        if not self.causal:
            self.encoded = model.get_encoder()(input_ids=self.prompts, attention_mask=self.mask).last_hidden_state
            self.prompts = self.prompts.new_full((len(states), 1), model.generation_config.decoder_start_token_id)

    def _read(self, tokens: Tensor, wanted: int) -> Tensor:
        if self.causal:
            positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            inputs = {"input_ids": tokens, "position_ids": positions, "logits_to_keep": wanted}
        else:
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": (self.encoded,)}
        output = self.model(**inputs, attention_mask=self.mask, cache=self.cache, use_cache=True)
        self.cache = output.cache
        return output.logits[:, -wanted:]

    def first_logits(self) -> Tensor:
        return self._read(self.prompts, 1)[:, 0]

    def after(self, tokens: Tensor, parents: Tensor | None) -> Tensor:
        """The logits that follow each of [rows, tokens]."""
        if parents is not None:
            self.cache.reorder_cache(parents)
            self.mask = self.mask[parents]
            if not self.causal:
                self.encoded = self.encoded[parents]
        if self.causal:
            self.mask = F.pad(self.mask, (0, tokens.shape[1]), value=1)
        return self._read(tokens, tokens.shape[1])

    def logits(self, tokens: Tensor, parents: Tensor | None) -> Tensor:
        return self.after(tokens[:, None], parents)[:, 0]

    def regroup(self, rows_per_source: np.ndarray) -> None:
        """Do nothing, since each row has its own copy of its source's cache."""


class ThroughForward:
    def __init__(self, model: Any, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        return decode(_ForwardCache(self.model, states), decoding, self.max_tokens, bans)

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        flat = list(chain(*outputs))
        targets, real = _pad(flat, self.model.device)
        # A recurrent layer writes over its cache, so no gradient can pass back through that.
        recurrent = not all(
            re.fullmatch(_ATTENTION, kind) for kind in getattr(self.model.config, "layer_types", None) or ()
        )
        if not self.model.config.is_encoder_decoder and (recurrent or all(len(group) == 1 for group in outputs)):
            logits = self._in_one_pass(
                [state for state, group in zip(states, outputs, strict=True) for _ in group], flat
            )
        else:
            steps = _ForwardCache(self.model, states)
            owners = targets.new_tensor([index for index, group in enumerate(outputs) for _ in group])
            pieces = [steps.first_logits()[owners, None]]
            if targets.shape[1] > 1:
                pieces.append(steps.after(targets[:, :-1], owners))
            logits = torch.cat(pieces, 1)[real]
        picked = pick_logprobs(logits, torch.arange(len(logits), device=logits.device), targets[real], temperature)
        return picked.new_zeros(len(flat)).index_add(0, real.nonzero()[:, 0], picked)

    def _in_one_pass(self, states: Sequence[Tokens], outputs: Sequence[Tokens]) -> Tensor:
        """The logits for each token of each output. A dialogue's turns begin each other, so they share one row."""
        wholes = [state + output for state, output in zip(states, outputs, strict=True)]
        rows, places = longest_forms(wholes)
        spans = zip(places, states, wholes, strict=True)
        row, column = np.array([(at, k) for at, state, whole in spans for k in range(len(state) - 1, len(whole) - 1)]).T
        # The output layer is the widest by far, and only these positions need it.
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, x: x[0][row, column][None]):
            return self.model(_pad(rows, self.model.device)[0], use_cache=False).logits[0]
