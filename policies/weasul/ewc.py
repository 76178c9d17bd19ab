"""Elastic weight consolidation (Kirkpatrick et al. 2017), with a diagonal Fisher."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector


def _trained(model: nn.Module) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


class Ewc(nn.Module):
    """Elastic weight consolidation.

    Its state is in buffers, so checkpoints hold it. Until `consolidate`, the penalty is zero.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        size = sum(parameter.numel() for parameter in _trained(model))
        self.anchor, self.fisher = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.zeros(size))

    def consolidate(self, model: nn.Module, log_likelihoods: Iterable[Tensor]) -> None:
        """Anchor the model where it is. Each log-likelihood is one example's."""
        parameters, count = _trained(model), 0
        self.anchor.copy_(parameters_to_vector(parameters).detach())
        self.fisher.zero_()
        for log_likelihood in log_likelihoods:
            gradient = parameters_to_vector(torch.autograd.grad(log_likelihood, parameters, materialize_grads=True))
            self.fisher.addcmul_(gradient, gradient)
            count += 1
        self.fisher.div_(max(count, 1))

    def penalty(self, model: nn.Module, weight: float) -> Tensor:
        """λ/2 Σ F (θ − θ*)²"""
        return weight / 2 * (self.fisher * (parameters_to_vector(_trained(model)) - self.anchor).square()).sum()
