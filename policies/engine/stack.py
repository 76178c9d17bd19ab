"""One transformer forward pass over packed rows, for T5 and BERT, as an encoder or a decoder.

A stack owns no weights. It calls the layers of the Hugging Face module that it was made from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rejoinder.policies.engine.kernels import dropout
from rejoinder.policies.engine.layout import Layout

Layer = Callable[[Tensor], Tensor]
SelfAttention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(block number, queries, keys, values) to the attended rows, all packed."""


class Attention(NamedTuple):
    query: Layer
    key: Layer
    value: Layer
    output: Layer
    norm: Layer


class Block(NamedTuple):
    attention: Attention
    cross_attention: Attention | None
    expand: Layer
    contract: Layer
    norm: Layer


class Memory(NamedTuple):
    """Encoded sources as a decoder reads them. All candidates of a source share its keys and values."""

    groups: list[np.ndarray]
    """The sources in each group."""
    masks: list[Tensor]
    keys: list[list[Tensor]]
    """For each block and group: [sources, heads, width, size]."""
    values: list[list[Tensor]]

    def only(self, wanted: np.ndarray) -> "Memory":
        """A copy with just the sources for which `wanted` is true."""
        places = {number: np.flatnonzero(wanted[members]) for number, members in enumerate(self.groups)}
        kept = {number: torch.from_numpy(at).to(self.masks[0].device) for number, at in places.items() if len(at)}

        def pick(tensors: list[Tensor]) -> list[Tensor]:
            return [tensors[number].index_select(0, at) for number, at in kept.items()]

        groups = [self.groups[number][places[number]] for number in kept]
        return Memory(groups, pick(self.masks), [*map(pick, self.keys)], [*map(pick, self.values)])


@dataclass
class Stack:
    module: nn.Module
    """Says whether dropout is on."""
    blocks: list[Block]
    heads: int
    scale: float
    dropout: float
    norm_first: bool
    """T5 normalises before each layer and drops activations inside its feed-forward. BERT does neither."""
    embed: Callable[[Tensor, Tensor], Tensor]
    """(tokens, positions) to rows."""
    finish: Layer
    relative_bias: Callable[[int], Tensor] | None = None
    """The attention bias among that many positions: [heads, queries, keys]."""

    @property
    def rate(self) -> float:
        return self.dropout if self.module.training else 0.0

    def run(self, x: Tensor, attend: SelfAttention, memory: Memory | None = None, rows: Layout | None = None) -> Tensor:
        """Run all blocks over embedded rows. `rows` says how many of them belong to each of the memory's sources."""
        x = dropout(x, self.rate)
        for number, block in enumerate(self.blocks):
            own, cross = block.attention, block.cross_attention
            h = self._enter(own.norm, x)
            x = self._leave(own.norm, x, own.output(attend(number, own.query(h), own.key(h), own.value(h))))
            if cross and memory and rows:
                queries = rows.pad_heads(cross.query(self._enter(cross.norm, x)), self.heads)
                keys, values = memory.keys[number], memory.values[number]
                read = [
                    self.attend(query, keys[group], values[group], memory.masks[group])
                    for group, query in zip(rows.shapes, queries, strict=True)
                ]
                x = self._leave(cross.norm, x, cross.output(rows.pack_heads(read)))
            h = block.expand(self._enter(block.norm, x))
            x = self._leave(block.norm, x, block.contract(dropout(h, self.rate) if self.norm_first else h))
        return self.finish(x)

    def _enter(self, norm: Layer, x: Tensor) -> Tensor:
        return norm(x) if self.norm_first else x

    def _leave(self, norm: Layer, x: Tensor, change: Tensor) -> Tensor:
        x = x + dropout(change, self.rate)
        return x if self.norm_first else norm(x)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """Attention over [sequences, heads, width, size]."""
        if not query.is_cpu:
            bias = None if bias is None else bias.to(query.dtype).contiguous()
            return F.scaled_dot_product_attention(query, key, value, bias, self.rate, scale=self.scale)
        # In fp32: in bf16 each new shape of these small products compiles a kernel, which costs more than it saves.
        with torch.autocast("cpu", enabled=False):
            query, key, value = query.float(), key.float(), value.float()
            if not (self.rate or (bias is not None and bias.requires_grad)):  # The fused kernel has neither.
                return F.scaled_dot_product_attention(query, key, value, bias, scale=self.scale)
            scores = query @ key.transpose(2, 3)
            scores = scores * self.scale if bias is None else torch.add(bias, scores, alpha=self.scale)
            return dropout(scores.softmax(-1), self.rate) @ value

    def within(self, layout: Layout, biases: list[Tensor]) -> SelfAttention:
        """Self-attention inside each sequence of a layout, with one additive bias for each group."""

        def attend(_: int, *projections: Tensor) -> Tensor:
            padded = [layout.pad_heads(projection, self.heads) for projection in projections]
            return layout.pack_heads([self.attend(*group) for group in zip(*padded, biases, strict=True)])

        return attend

    def encode(self, x: Tensor, layout: Layout) -> Tensor:
        """Bidirectional attention over embedded rows."""
        biases = layout.padding_masks()
        if self.relative_bias:
            table = self.relative_bias(int(layout.lengths.max()))
            biases = [mask + table[:, : mask.shape[-1], : mask.shape[-1]] for mask in biases]
        return self.run(x, self.within(layout, biases))

    def remember(self, encoded: Tensor, layout: Layout) -> Memory:
        """Project an encoder's rows to this decoder's cross-attention keys and values, once."""

        def padded(projection: Layer) -> list[Tensor]:
            return [group.contiguous() for group in layout.pad_heads(projection(encoded), self.heads)]

        layers = [block.cross_attention for block in self.blocks if block.cross_attention]
        keys, values = [padded(layer.key) for layer in layers], [padded(layer.value) for layer in layers]
        return Memory(layout.groups, layout.padding_masks(), keys, values)
