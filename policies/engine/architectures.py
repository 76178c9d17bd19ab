"""Which layer of a Hugging Face T5 or BERT plays which part in a `Stack`. The model must be accelerated."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from rejoinder.policies.engine.kernels import ACTIVATIONS, FastProduct, dropout
from rejoinder.policies.engine.stack import Attention, Block, Layer, Stack


def _activated(linear: Any, name: str, activation: Layer) -> Layer:
    fused = name in ACTIVATIONS and isinstance(linear, FastProduct)  # One with an adapter is not.
    return partial(linear, then=name) if fused else lambda x: activation(linear(x))


def t5_stack(t5: Any) -> Stack:
    """Return the blocks of a T5's `encoder` or `decoder`."""
    config = t5.config

    def norm(layer: Any) -> Layer:
        return lambda x: F.rms_norm(x, layer.weight.shape, layer.weight, layer.variance_epsilon)

    def attention(heads: Any, layer: Any) -> Attention:
        return Attention(heads.q, heads.k, heads.v, heads.o, norm(layer.layer_norm))

    def block(layers: Any) -> Block:
        dense = layers[-1].DenseReluDense
        first = _activated(dense.wi_0 if config.is_gated_act else dense.wi, config.dense_act_fn, dense.act)
        return Block(
            attention(layers[0].SelfAttention, layers[0]),
            attention(layers[1].EncDecAttention, layers[1]) if config.is_decoder else None,
            (lambda x: first(x) * dense.wi_1(x)) if config.is_gated_act else first,
            dense.wo,
            norm(layers[-1].layer_norm),
        )

    final_norm = norm(t5.final_layer_norm)
    stack = Stack(
        t5,
        [block(each.layer) for each in t5.block],
        heads=config.num_heads,
        scale=1.0,
        dropout=config.dropout_rate,
        norm_first=True,
        embed=lambda tokens, _: t5.embed_tokens(tokens),
        finish=lambda x: dropout(final_norm(x), stack.rate),
        relative_bias=lambda size: t5.block[0].layer[0].SelfAttention.compute_bias(size, size)[0].contiguous(),
    )
    return stack


def bert_stack(bert: Any) -> Stack:
    """Return the blocks of a `BertModel`, with or without cross-attention."""
    config, tables = bert.config, bert.embeddings

    def attention(layer: Any) -> Attention:
        return Attention(layer.self.query, layer.self.key, layer.self.value, layer.output.dense, layer.output.LayerNorm)

    def block(layer: Any) -> Block:
        return Block(
            attention(layer.attention),
            attention(layer.crossattention) if config.add_cross_attention else None,
            _activated(layer.intermediate.dense, config.hidden_act, layer.intermediate.intermediate_act_fn),
            layer.output.dense,
            layer.output.LayerNorm,
        )

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        x = tables.word_embeddings(tokens) + tables.token_type_embeddings.weight[0]
        return tables.LayerNorm(x + tables.position_embeddings(positions))

    return Stack(
        bert,
        [block(layer) for layer in bert.encoder.layer],
        heads=config.num_attention_heads,
        scale=(config.hidden_size // config.num_attention_heads) ** -0.5,
        dropout=config.hidden_dropout_prob,
        norm_first=False,
        embed=embed,
        finish=lambda x: x,
    )
