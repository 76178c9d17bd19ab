"""A token decoder over encoded sources: scoring given outputs, and stepping to produce new ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.engine.kernels import pick_logprobs
from rejoinder.policies.engine.layout import Layout
from rejoinder.policies.engine.stack import Layer, Stack


@dataclass
class Decoder:
    stack: Stack
    head: Layer
    """Rows to logits."""
    start: int
    end: int

    def score(
        self, encoded: Tensor, sources: Layout, outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0
    ) -> Tensor:
        """The summed log-probability of each source's outputs, flattened. A shared prefix is computed once."""
        trie = _Trie(outputs, self.start)
        memory = self.stack.remember(encoded, sources.read_by(trie.sizes))
        layout = Layout(trie.sizes, sources.device)
        tokens, depths, ends = (layout.tensor(np.array(column)) for column in (trie.tokens, trie.depths, trie.ends))
        table = self.stack.relative_bias(max(trie.depths) + 1) if self.stack.relative_bias else None
        biases = []
        for depth, end in zip(layout.pad(depths), layout.pad(ends), strict=True):
            node = torch.arange(depth.shape[1], device=layout.device)
            sees = (node <= node[:, None]) & (node[:, None] < end[:, None]) | (node == node[:, None])
            bias = torch.where(sees, 0.0, -torch.inf)[:, None]
            if table is not None:
                bias = bias + table[:, depth[:, :, None], depth[:, None]].transpose(0, 1)
            biases.append(bias)
        by_source = Layout(trie.sizes, layout.device, memory.groups)
        hidden = self.stack.run(self.stack.embed(tokens, depths), self.stack.within(layout, biases), memory, by_source)
        nodes, targets, owners = layout.tensor(np.array(trie.predictions)).unbind(1)
        picked = pick_logprobs(self.head(hidden), nodes, targets, temperature)
        return picked.new_zeros(sum(map(len, outputs))).index_add(0, owners, picked)


class _Trie:
    """Each source's outputs as a prefix tree in preorder, so that node k is an ancestor of q if k <= q < ends[k]."""

    def __init__(self, outputs: Sequence[Sequence[Tokens]], start: int) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.ends: list[int] = []
        self.sizes: list[int] = []
        self.predictions: list[tuple[int, int, int]] = []
        """(node, the token that follows it, the output's number)"""
        first_output = 0
        for group in outputs:
            root = len(self.tokens)
            path: list[int] = []
            for number, output in sorted(enumerate(group, first_output), key=lambda pair: pair[1]):
                for depth, (token, target) in enumerate(zip((start, *output), output, strict=False)):
                    if depth == len(path) or self.tokens[path[depth]] != token:
                        path[depth:] = [len(self.tokens)]
                        self.tokens.append(token)
                        self.depths.append(depth)
                        self.ends.append(0)
                    self.predictions.append((path[depth], target, number))
                for node in path:
                    self.ends[node] = len(self.tokens) - root
            self.sizes.append(len(self.tokens) - root)
            first_output += len(group)


class DecoderCache:
    """Incremental decoding with a key-value cache. It starts with one row for each source."""

    def __init__(self, decoder: Decoder, encoded: Tensor, sources: Layout, max_tokens: int) -> None:
        self.decoder, self.stack, self.device = decoder, decoder.stack, sources.device
        self.sources, self.end = len(sources.lengths), decoder.end
        self.memory = self.stack.remember(encoded, sources)
        self.position = 0
        self.bias = self.stack.relative_bias(max_tokens) if self.stack.relative_bias else None
        self.caches: dict[int, Tensor] = {}
        """For each block: [positions, keys and values, rows, heads, size]."""
        self.parents: Tensor | None = None
        self.regroup(np.ones_like(sources.lengths))

    def regroup(self, rows_per_source: np.ndarray) -> None:
        # Dropping finished sources copies the others' keys and values, so it waits until half have finished.
        if 2 * np.count_nonzero(rows_per_source) <= sum(map(len, self.memory.groups)):
            self.memory = self.memory.only(rows_per_source > 0)
        # oneDNN compiles a kernel for each number of rows, which takes longer than a step. Rounding up leaves few.
        rows = int(rows_per_source.sum())
        self.spare = -rows % (1 << max(0, rows.bit_length() - 4))
        self.rows = Layout(rows_per_source, self.device, self.memory.groups, self.spare)

    def first_logits(self) -> Tensor:
        return self.logits(torch.full((self.sources,), self.decoder.start, device=self.device), None)

    def logits(self, tokens: Tensor, parents: Tensor | None) -> Tensor:
        self.parents = None if parents is None else F.pad(parents, (0, self.spare))
        x = self.stack.embed(F.pad(tokens, (0, self.spare)), tokens.new_full((1,), self.position))
        hidden = self.stack.run(x, self._attend, self.memory, self.rows)
        self.position += 1
        return self.decoder.head(hidden)[: len(tokens)]

    def _attend(self, block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        at = self.position
        query, key, value = (x.unflatten(1, (self.stack.heads, -1)) for x in (query, key, value))
        cache = old = self.caches.get(block, key[:0])
        if self.parents is not None or at % 8 == 0:
            cache = self.caches[block] = key.new_empty(at + 8 - at % 8, 2, *key.shape)
            if self.parents is not None:
                torch.index_select(old[:at], 2, self.parents, out=cache[:at])
            elif at:
                cache[:at] = old
        cache[at, 0], cache[at, 1] = key, value
        if at == 0:
            return value.flatten(1)
        keys, values = cache[: at + 1].permute(1, 2, 3, 0, 4)
        bias = None if self.bias is None else self.bias[None, :, at : at + 1, : at + 1]
        return self.stack.attend(query[:, :, None], keys, values, bias).flatten(1)
