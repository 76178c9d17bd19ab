"""Ways to hold less: one copy of a frozen base, activations that are computed again, and smaller batches."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from rejoinder.policies.engine.kernels import FastProduct, resolve_precision

LARGE_MODEL = 2_500_000_000
"""With more parameters than this, an actor holds no second copy of the weights, though that would be faster."""
_SMALLEST_SHARE = 1 / 256
_bases: WeakKeyDictionary[nn.Module, torch.device] = WeakKeyDictionary()
_share = 1.0


def place(model: nn.Module, device: torch.device, precision: str) -> nn.Module:
    """Move a model to a device.

    The frozen weights under adapters are held in bf16 if that is the arithmetic. Where another model in this process
    has the same ones, as an agent, its user and its reference do, they are held once.
    """
    dtype = torch.bfloat16 if resolve_precision(precision, device) == "bf16" else torch.float32
    for base in [each for each in model.modules() if getattr(each, "adapted", False) and each not in _bases]:
        for parameter in base.parameters():
            if not parameter.requires_grad:
                parameter.data = parameter.data.to(dtype)
        if twin := next((each for each, at in _bases.items() if at == device and _same_base(base, each)), None):
            for name, parameter in _frozen(twin).items():
                owner, _, attribute = name.rpartition(".")
                setattr(base.get_submodule(owner), attribute, parameter)
        _bases[base] = device
    return model.to(device)


def _frozen(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in model.named_parameters(remove_duplicate=False) if not each.requires_grad}


def _same_base(model: nn.Module, other: nn.Module) -> bool:
    ours, theirs = _frozen(model), _frozen(other)
    return ours.keys() == theirs.keys() and all(
        each.dtype == theirs[name].dtype and torch.equal(each.cpu(), theirs[name].cpu()) for name, each in ours.items()
    )


def slim(model: nn.Module, device: torch.device, precision: str) -> None:
    """Have a large model infer from its own weights: in bf16 if that is the arithmetic, and with adapters unmerged."""
    if sum(each.numel() for each in model.parameters()) > LARGE_MODEL:
        for parameter in model.parameters() if resolve_precision(precision, device) == "bf16" else ():
            parameter.data = parameter.data.bfloat16()
        for module in model.modules():
            if isinstance(module, FastProduct):
                module.merges = False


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
