"""Muon (Jordan et al. 2024): a linear layer steps along its momentum, with the singular values made about equal.

torch's own always multiplies in bf16, which crawls on a processor without it, and takes one matrix at a time.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.1
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_SIZE = 0.2
"""The usual root mean square of Adam's update. Matching it lets the two share a learning rate (Liu et al. 2025)."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return the nearest orthogonal matrices to [matrices, rows, columns], by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    (a, b, c), x = _QUINTIC, matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@torch.no_grad()
def muon_step(model: nn.Module, state: Mapping[Tensor, dict[str, Tensor]], rate: float, scale: float) -> None:
    """Update the hidden linear layers from their gradients over `scale`. Those are cleared, so that Adam skips them."""
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    heads = (getattr(each, "get_output_embeddings", lambda: None)() for each in model.modules())
    tables |= {head.weight for head in heads if head is not None}
    by_shape = defaultdict(list)
    for module in model.modules():
        if isinstance(module, nn.Linear) and (weight := module.weight).grad is not None and weight not in tables:
            gradient, weight.grad = weight.grad.div_(scale), None
            if not state[weight]:
                state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = state[weight]["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            by_shape[weight.shape].append((weight, gradient.lerp_(momentum, _MOMENTUM)))
    for shape, pairs in by_shape.items():
        updates = orthogonalised(torch.stack([direction for _, direction in pairs]))
        for (weight, _), update in zip(pairs, updates, strict=True):
            weight.mul_(1 - rate * _WEIGHT_DECAY).add_(update, alpha=-rate * _ADAM_SIZE * max(shape) ** 0.5)
