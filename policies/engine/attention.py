"""Attention without padding, plugged into a Hugging Face model's own layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""Given a layer, its queries, keys and values as [heads, tokens, size] and a scale, it returns the outputs."""

_NAME = "rejoinder"
_QUERY_BLOCK = {"cpu": 192, "cuda": 2048}


def _forward(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    if (attend := options.pop("attend", None)) is None:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)
    found = attend(layer, query[0].to(value.dtype), key[0].to(value.dtype), value[0], options.get("scaling"))
    return found.transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(_NAME, _forward)
AttentionMaskInterface.register(_NAME, sdpa_mask)


def take_over_attention(model: Any) -> bool:
    """Let `run` drive a causal model whose every layer is plain attention, and return whether this is such a model."""
    config = model.config
    if (
        config.is_encoder_decoder
        or not model._supports_attention_backend
        or config._attn_implementation not in ("sdpa", _NAME)
        or any(getattr(config, name, None) for name in ("sliding_window", "attn_logit_softcapping", "sub_configs"))
        or set(getattr(config, "layer_types", None) or ()) - {"full_attention"}
    ):
        return False
    model.set_attn_implementation(_NAME)
    return True


def run(model: Any, tokens: Tensor, positions: Tensor, attend: Attend, wanted: Tensor | int = 0) -> Tensor:
    """Read the tokens of many sequences as one row, and return the logits at the `wanted` places, or at all."""
    unused = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=tokens.device)  # With four axes, no mask is built.
    options = {"attention_mask": unused, "use_cache": False, "logits_to_keep": wanted, "attend": attend}
    return model(input_ids=tokens[None], position_ids=positions[None], **options).logits[0]


def masked(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Attention with an added mask, in which each head of the keys has its own rows of the queries."""
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, keys, values, mask, scale=scale)
    # On a CPU, two plain products run at about twice the rate of torch's fused kernel.
    scores = torch.add(mask, query @ keys.mT, alpha=scale or query.shape[-1] ** -0.5)
    return scores.softmax(-1) @ values


def causal(query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
    """Attention of a sequence's last tokens to those up to each. All are [heads, tokens, size]."""
    heads, count, size = query.shape
    found, end = [], keys.shape[1] - count
    for block in query.split(_QUERY_BLOCK[query.device.type], 1):
        rows, end = block.shape[1], end + block.shape[1]
        mask = query.new_full((heads // len(keys), rows, end), -torch.inf).triu_(end - rows + 1).flatten(0, 1)
        output = masked(block.reshape(1, len(keys), -1, size), keys[None, :, :end], values[None, :, :end], mask, scale)
        found.append(output.reshape(heads, rows, -1))
    return torch.cat(found, 1)
