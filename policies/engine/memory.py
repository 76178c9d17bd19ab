"""Ways to hold less: one copy of a frozen base, activations that are computed again, and smaller batches."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from rejoinder.policies.engine.kernels import resolve_precision

_SMALLEST_SHARE = 1 / 256
_frozen: WeakValueDictionary[tuple[Any, ...], nn.Parameter] = WeakValueDictionary()
_share = 1.0


def place(model: nn.Module, device: torch.device, precision: str) -> nn.Module:
    """Move a model to a device.

    The frozen weights under adapters are held in bf16 if that is the arithmetic. Where another model in this process
    has the same ones, as an agent, its user and its reference do, they are held once.
    """
    dtype = torch.bfloat16 if resolve_precision(precision, device) == "bf16" else torch.float32
    for base in (module for module in model.modules() if getattr(module, "adapted", False)):
        for name, parameter in base.named_parameters():
            if not parameter.requires_grad:
                parameter.data = parameter.data.to(device, dtype)
                first = _frozen.setdefault((name, device, dtype), parameter)
                if first.data_ptr() != parameter.data_ptr() and torch.equal(first, parameter):
                    parameter.data = first.data
    return model.to(device)


def repeated_layers(model: nn.Module) -> list[nn.Module]:
    """Return the blocks that a Hugging Face model stacks."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _recomputed(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    writes_cache = any(isinstance(each, Cache) for each in (*arguments, *keywords.values()))
    if writes_cache or not torch.is_grad_enabled():
        return forward(*arguments, **keywords)
    return checkpoint(forward, *arguments, use_reentrant=False, **keywords)


def recompute_activations(model: nn.Module) -> None:
    """Keep only each block's input for the backward pass. transformers' own switch needs dropout to be on."""
    for layer in repeated_layers(model):
        layer.forward = partial(_recomputed, layer.forward)


def tokens_that_fit(tokens: int) -> int:
    """Return a budget for inference, less by as much as this process has had to shrink its batches."""
    return max(1, int(tokens * _share))


def shrink_batches() -> bool:
    """Halve every budget for inference in this process, and return whether there was room to."""
    global _share
    if _share <= _SMALLEST_SHARE:
        return False
    _share /= 2
    return True
