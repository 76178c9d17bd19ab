"""A causal model as a policy that reads once what its sequences begin with in common.

That is a system prompt with its tools, the opening of a group's episodes, and each conversation's earlier turns.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rejoinder.policies.engine import attention
from rejoinder.policies.engine.decoding import Bans, decode
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.kernels import pick_logprobs
from rejoinder.policies.engine.memory import tokens_that_fit
from rejoinder.policies.engine.through_forward import longest_forms

_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32768}
CACHED_TOKENS = {"cpu": 32768, "cuda": 131072}
"""About the most that are decoded from at once. Twice as many are kept for later turns."""
_SPARE_COLUMNS = 32
Layers = dict[nn.Module, tuple[Tensor, Tensor]]
"""Each attention layer's keys and values."""


@dataclass(eq=False)
class _Reading:
    """A sequence whose first `shared` tokens were read as part of `parent`."""

    tokens: Tokens
    parent: "_Reading | None" = None
    shared: int = 0
    layers: Layers = field(default_factory=dict)

    @property
    def unread(self) -> Tokens:
        return self.tokens[self.shared :]


def _plan(sequences: Sequence[Tokens], known: list[_Reading]) -> list[_Reading]:
    """Give each sequence the parent that it shares the most with, and add it to `known`, which stays sorted."""
    readings = []
    for tokens in sequences:
        at, reading = bisect_left(known, tokens, key=lambda each: each.tokens), _Reading(tokens)
        for near in known[max(0, at - 1) : at + 1]:
            if (shared := len(commonprefix([near.tokens, tokens[:-1]]))) > reading.shared:
                reading.parent, reading.shared = near, shared
        known.insert(at, reading)
        readings.append(reading)
    return readings


def unshared_tokens(sequences: Sequence[Tokens]) -> int:
    return sum(len(each.unread) for each in _plan(longest_forms(sequences)[0], []))


def _attend(readings: list[_Reading], keep: bool, layer: nn.Module, *given: Any) -> Tensor:
    *tensors, scale = given
    sizes, found, read = [len(each.unread) for each in readings], [], dict[_Reading, tuple[Tensor, Tensor]]()
    for each, query, keys, values in zip(readings, *(tensor.split(sizes, 1) for tensor in tensors), strict=True):
        if each.parent:
            earlier = (side[:, : each.shared] for side in read.get(each.parent) or each.parent.layers[layer])
            keys, values = (torch.cat(pair, 1) for pair in zip(earlier, (keys, values), strict=True))
        read[each] = keys, values
        if keep:
            each.layers[layer] = keys, values
        found.append(attention.causal(query, keys, values, scale))
    return torch.cat(found, 1)


def _read(model: Any, readings: list[_Reading], wanted: np.ndarray, keep: bool = True) -> Tensor:
    """Return the logits at those places among the unread tokens. With `keep`, the readings hold on to their keys."""
    tokens = np.fromiter(chain(*(each.unread for each in readings)), int)
    positions = np.concatenate([np.arange(each.shared, len(each.tokens)) for each in readings])
    on_device = [torch.from_numpy(each).to(model.device) for each in (tokens, positions, wanted)]
    return attention.run(model, on_device[0], on_device[1], partial(_attend, readings, keep), on_device[2])


class _Rows:
    """The outputs that are being decoded. Each has a slot in every layer's cache, which is written in place."""

    def __init__(self, model: Any, states: Sequence[Tokens], known: list[_Reading]) -> None:
        self.model, self.device, self.sources = model, model.device, len(states)
        self.end, self.states, self.known = model.generation_config.eos_token_id, states, known
        self.cache: Layers = {}

    def first_logits(self) -> Tensor:
        distinct = {tokens: at for at, tokens in enumerate(sorted(set(self.states)))}
        readings = _plan(list(distinct), self.known)
        sizes = np.array([len(each.unread) for each in readings])
        pieces = sizes.cumsum() // tokens_that_fit(_TOKENS_AT_ONCE[self.device.type])
        logits = [
            _read(self.model, [readings[at] for at in own], sizes[own].cumsum() - 1)
            for own in (np.flatnonzero(pieces == piece) for piece in np.unique(pieces))
        ]
        outgrown = {each.parent for each in readings if each.parent and each.parent not in readings}
        self.known[:] = [each for each in self.known if each not in outgrown]
        if sum(len(each.tokens) for each in self.known) > 2 * tokens_that_fit(CACHED_TOKENS[self.device.type]):
            self.known[:] = readings
        for each in readings:
            each.parent = None
        self.prompts = [readings[distinct[state]] for state in self.states]
        return torch.cat(logits)[[distinct[state] for state in self.states]]

    def _fill(self, owners: np.ndarray) -> None:
        prompts = [self.prompts[at] for at in owners]
        self.slots, self.lengths = np.arange(len(owners)), np.array([len(each.tokens) for each in prompts])
        for layer in prompts[0].layers:
            sides = zip(*(each.layers[layer] for each in prompts), strict=True)
            keys, values = (self._stacked(side) for side in sides)
            self.cache[layer] = keys, values

    def _stacked(self, rows: Sequence[Tensor]) -> Tensor:
        heads, _, size = rows[0].shape
        stacked = rows[0].new_zeros(len(rows), heads, self.lengths.max() + _SPARE_COLUMNS, size)
        torch._foreach_copy_([slot[:, : row.shape[1]] for slot, row in zip(stacked, rows, strict=True)], list(rows))
        return stacked

    def _follow(self, parents: np.ndarray) -> None:
        """Keep the slots in use at the front, and copy only those rows that cannot stay where they are."""
        before, count = self.slots[parents], len(parents)
        stays = np.isin(np.arange(count), np.unique(before, return_index=True)[1]) & (before < count)
        self.slots, self.lengths = before.copy(), self.lengths[parents]
        self.slots[~stays] = np.setdiff1d(np.arange(count), before[stays])
        if not stays.all():
            source, target = (torch.from_numpy(each[~stays]).to(self.device) for each in (before, self.slots))
            for side in chain(*self.cache.values()):
                side.index_copy_(0, target, side.index_select(0, source))

    def logits(self, tokens: Tensor, parents: Tensor | None) -> Tensor:
        if parents is not None:
            (self._follow if self.cache else self._fill)(parents.cpu().numpy())
        count, sample = len(tokens), next(iter(self.cache.values()))[0]
        if (width := sample.shape[2]) == self.lengths.max():
            width += _SPARE_COLUMNS
            for layer, sides in self.cache.items():
                keys, values = (F.pad(side[:count], (0, 0, 0, _SPARE_COLUMNS)) for side in sides)
                self.cache[layer] = keys, values
        order = self.slots.argsort()
        slots, by_slot, positions = torch.from_numpy(np.stack([self.slots, order, self.lengths[order]])).to(self.device)
        unseen = torch.arange(width, device=self.device) > positions[:, None, None, None]
        mask, rows = sample.new_zeros(unseen.shape).masked_fill_(unseen, -torch.inf), torch.arange(count).to(slots)

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            keys, values = (side[:count] for side in self.cache[layer])
            keys[rows, :, positions], values[rows, :, positions] = key.transpose(0, 1), value.transpose(0, 1)
            grouped = query.transpose(0, 1).unflatten(1, (len(key), -1))
            return attention.masked(grouped, keys, values, mask, scale).flatten(1, 2).transpose(0, 1)

        self.lengths += 1
        return attention.run(self.model, tokens[by_slot], positions, attend)[slots]

    def regroup(self, rows_per_source: np.ndarray) -> None:
        """The rows' parents say all that is needed."""


class SharedPrefixes:
    def __init__(self, model: Any, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens

    @torch.no_grad()
    def generate(self, states: Sequence[Tokens], decoding: Decoding, bans: Bans | None = None) -> list[list[Candidate]]:
        known = [] if decoding.memory is None else decoding.memory.setdefault(self, [])
        return decode(_Rows(self.model, states, known), decoding, self.max_tokens, bans)

    def score(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        pairs = [(state, output) for state, group in zip(states, outputs, strict=True) for output in group]
        sequences, owners = longest_forms([state + output[:-1] for state, output in pairs])
        readings, places, start = _plan(sequences, []), dict[_Reading, np.ndarray](), 0
        for each in readings:
            earlier = places[each.parent][: each.shared] if each.parent else np.zeros(0, int)
            places[each] = np.concatenate([earlier, np.arange(start, start := start + len(each.unread))])
        spans = [places[readings[at]][len(s) - 1 :][: len(o)] for at, (s, o) in zip(owners, pairs, strict=True)]
        wanted, rows = np.unique(np.concatenate(spans), return_inverse=True)
        targets = np.fromiter(chain(*(output for _, output in pairs)), int)
        sums = np.arange(len(pairs)).repeat([len(output) for _, output in pairs])
        indices = torch.from_numpy(np.stack([rows, targets, sums])).to(self.model.device)
        picked = pick_logprobs(_read(self.model, readings, wanted, keep=False), indices[0], indices[1], temperature)
        return picked.new_zeros(len(pairs)).index_add(0, indices[2], picked)
