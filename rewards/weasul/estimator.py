"""WeaSuL's reward estimator (Eq. 8–10 and 14), and the categories that it learns from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rejoinder.policies.engine.kernels import accelerate
from rejoinder.rewards.settings import QualitySettings
from rejoinder.rewards.weasul.quality import MODULES, lowest_scores

LOW, HIGH, VERY_HIGH = range(3)
CATEGORIES = ("low", "high", "very_high")
_CATEGORY_WEIGHTS = (-1.0, 0.5, 1.0)


def categorise(logits: np.ndarray, faulty: np.ndarray, settings: QualitySettings) -> np.ndarray:
    """Return each reply's category, by the lowest of its scores. A dull or repeated reply is always Low."""
    return np.where(faulty, LOW, np.digitize(lowest_scores(logits), [settings.high, settings.very_high]))


class Transitions(NamedTuple):
    """A row for each (state, reply) pair."""

    states: np.ndarray
    actions: np.ndarray
    logits: np.ndarray
    """The reply's pre-sigmoid scores, which describe the next state."""
    previous_logits: np.ndarray
    """Those of the agent's previous turn, or zeros."""
    categories: np.ndarray


class Estimator(nn.Module):
    """f(s, a, s') = g(s, a) + γ h(s') − h(s), at Appendix A's sizes."""

    def __init__(self, state_size: int, action_size: int) -> None:
        super().__init__()
        self.g = nn.Sequential(
            nn.Linear(state_size + action_size, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 1)
        )
        self.h = nn.Sequential(nn.Linear(len(MODULES), 1), nn.Tanh(), nn.Linear(1, 1, bias=False))
        # A single unit that starts saturated, or with the wrong sign, takes most of a run to recover.
        for name, parameter in self.h.named_parameters():
            nn.init.constant_(parameter, {"0.weight": 0.1, "0.bias": 0.0, "2.weight": 1.0}[name])
        accelerate(self)

    def _tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        device = next(self.parameters()).device
        return [torch.tensor(array, device=device).nan_to_num() for array in arrays]

    def unshaped(self, states: np.ndarray, actions: np.ndarray) -> Tensor:
        """g. States come out of a layer norm, and the actions' unit vectors are scaled to match them."""
        return self.g(torch.cat(self._tensors(states, actions * actions.shape[1] ** 0.5), 1)).float()[:, 0]

    def forward(self, batch: Transitions, discount: float) -> Tensor:
        after, before = (self.h(each).float()[:, 0] for each in self._tensors(batch.logits, batch.previous_logits))
        return self.unshaped(batch.states, batch.actions) + discount * after - before


def estimator_loss(rewards: Tensor, categories: Tensor, penalty: float, log_z: bool = True) -> Tensor:
    """−J_f of Eq. 9, for `rewards` and `categories` of [pairs].

    Without `log_z` its gradient is Eq. 10, whose weights sum to 0.5, so all rewards grow together. log Z is estimated
    over the batch, with each category counting alike. The push away from Low has no floor but `penalty`.
    """
    counts = torch.bincount(categories, minlength=len(CATEGORIES))
    weights = rewards.new_tensor(_CATEGORY_WEIGHTS) * (counts > 0)
    within = 1 / counts[categories]
    share = within / within.sum()
    normaliser = weights.sum() * (rewards + share.log()).logsumexp(0) * log_z
    return -(weights[categories] * within * rewards).sum() + normaliser + penalty * (share * rewards**2).sum()
