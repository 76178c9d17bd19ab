"""WeaSuL's three quality modules (section 3.5), which read the agent's encoder or one of their own."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rejoinder.policies.engine.batching import inference_batches
from rejoinder.policies.engine.kernels import accelerate
from rejoinder.policies.speakers import DialoguePolicy
from rejoinder.policies.weasul.history import History
from rejoinder.policies.weasul.history_encoder import HistoryEncoder
from rejoinder.rewards.settings import Module
from rejoinder.rewards.weasul.negatives import Contrast

MODULES: tuple[Module, ...] = get_args(Module)
_HIDDEN = 128


def relevance_loss(real: Tensor, corrupt: Tensor) -> Tensor:
    """Eq. 1, from the logits of real and of corrupted pairs of pieces, both [pairs]."""
    return F.softplus(-real).sum() + F.softplus(corrupt).sum()


def coherence_loss(logits: Tensor, replaced: Tensor) -> Tensor:
    """Eq. 2–3. `logits` is [stretches, ages from 1], with -inf past a stretch's start.

    Age 0 is an added slot with logit 0 for "no turn was replaced". It gives a single turn a score of its own.
    """
    return F.cross_entropy(F.pad(logits, (1, 0)), replaced, reduction="sum")


def flow_loss(real: Tensor, corrupt: Tensor, margin: float) -> Tensor:
    """Eq. 4, from the cosines of a speaker's previous turn to the real next one and to another, both [pairs]."""
    return F.relu(margin - real + corrupt).sum()


def fit_calibration(real: np.ndarray, corrupt: np.ndarray) -> np.ndarray:
    """Platt scaling: for [pairs, modules] of raw outputs, the [scale and shift, modules] that make them logits."""
    from sklearn.linear_model import LogisticRegression

    fitted = []
    for good, bad in zip(real.T, corrupt.T, strict=True):
        present = ~np.isnan(good)
        if not present.any():
            fitted.append((1.0, 0.0))
            continue
        outputs = np.concatenate([good[present], bad[present]]).astype(float)[:, None]
        model = LogisticRegression().fit(outputs, np.repeat([1, 0], present.sum()))
        fitted.append((model.coef_[0, 0], model.intercept_[0]))
    return np.array(fitted, np.float32).T.copy()


class _Outputs(NamedTuple):
    relevance: Tensor
    """[stretches]"""
    incoherence: Tensor
    """[stretches, ages from 1]"""
    flow: Tensor
    """[stretches]"""
    has_flow: Tensor
    """Whether the last speaker has spoken before."""
    newest: Tensor
    """The last turn's row: [stretches, width]."""


class Modules(nn.Module):
    def __init__(self, encoder: HistoryEncoder, in_context: bool = False) -> None:
        """`in_context` says how a reply is given to the estimator: see `grade`."""
        super().__init__()
        self.add_module("policy" if isinstance(encoder, DialoguePolicy) else "reader", encoder)
        self._encode, self.settings, self.in_context = encoder.encode, encoder.settings, in_context
        self.relevance, self.coherence = (
            nn.Sequential(nn.Linear(self.settings.width, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1)) for _ in range(2)
        )
        self.calibration = nn.Buffer(torch.tensor([[1.0] * len(MODULES), [0.0] * len(MODULES)]))
        accelerate(self)

    def _read(self, stretches: Sequence[History], right: Sequence[int]) -> _Outputs:
        stretches = [stretch.last(self.settings.window) for stretch in stretches]
        rows, layout = self._encode(stretches, right)
        ends = layout.starts + layout.lengths
        ages = np.arange(1, layout.lengths.max())
        present = ages < layout.lengths[:, None]
        slots = layout.tensor(np.where(present, ends[:, None] - ages, 0))
        incoherence = self.coherence(rows).float().flatten().index_select(0, slots.flatten()).view(slots.shape)
        earlier = [np.flatnonzero(stretch.speakers[:-1] == stretch.speakers[-1]) for stretch in stretches]
        previous = np.array([found[-1] + 1 if len(found) else 0 for found in earlier])
        cls, newest, before = (
            rows.index_select(0, layout.tensor(at)) for at in (layout.starts, ends - 1, layout.starts + previous)
        )
        return _Outputs(
            self.relevance(cls).float()[:, 0],
            incoherence.masked_fill(layout.tensor(~present), -torch.inf),
            F.cosine_similarity(newest.float(), before.float()),
            layout.tensor(previous > 0),
            newest,
        )

    def quality_losses(self, pairs: Sequence[Contrast], margin: float) -> dict[str, Tensor]:
        """Return each module's loss, summed over the pairs. The first two average a pair's two halves."""
        count = len(pairs)
        out = self._read([p.real for p in pairs] + [p.corrupt for p in pairs], [p.right for p in pairs] * 2)
        replaced = torch.tensor([0] * count + [pair.replaced for pair in pairs], device=out.flow.device)
        one_turn = (replaced[count:] > 0).repeat(2)
        last_turn = out.has_flow[count:] & (replaced[count:] == 1)
        return {
            "relevance": relevance_loss(*out.relevance.chunk(2)) / 2,
            "coherence": coherence_loss(out.incoherence[one_turn], replaced[one_turn]) / 2,
            "flow": flow_loss(out.flow[:count][last_turn], out.flow[count:][last_turn], margin),
        }

    def _batches(self, histories: Sequence[History]) -> list[list[int]]:
        return inference_batches([len(history.speakers) + 1 for history in histories], self.calibration.device)

    @torch.no_grad()
    def grade(self, stretches: Sequence[History]) -> tuple[np.ndarray, np.ndarray]:
        """The last turn's pre-sigmoid scores, [stretches, modules], and its unit vector as the estimator's action.

        Flow is NaN at a speaker's first turn. The action is the encoder's row for the turn, or as in the paper its
        sentence vector.
        """
        logits = np.empty((len(stretches), len(MODULES)), np.float32)
        rows = np.empty((len(stretches), self.settings.width), np.float32)
        for batch in self._batches(stretches):
            out = self._read([stretches[index] for index in batch], [1] * len(batch))
            raw = torch.stack([out.relevance, -out.incoherence[:, 0], out.flow.where(out.has_flow, torch.nan)], 1)
            logits[batch] = (raw * self.calibration[0] + self.calibration[1]).cpu().numpy()
            rows[batch] = F.normalize(out.newest.float()).cpu().numpy()
        return logits, rows if self.in_context else np.stack([stretch.vectors[-1] for stretch in stretches])

    @torch.no_grad()
    def states(self, histories: Sequence[History]) -> np.ndarray:
        """E_CLS, the estimator's state vector: [histories, width]."""
        states = np.empty((len(histories), self.settings.width), np.float32)
        for batch in self._batches(histories):
            rows, layout = self._encode([histories[index] for index in batch])
            states[batch] = rows[layout.tensor(layout.starts)].float().cpu().numpy()
        return states


class Agent(Modules):
    """The policy with its quality modules. The built-in policy is their encoder, and they are trained jointly."""

    def __init__(self, policy: DialoguePolicy, encoder: HistoryEncoder, in_context: bool = False) -> None:
        super().__init__(encoder, in_context)
        self.policy = policy


def probabilities(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def lowest_logits(logits: np.ndarray) -> np.ndarray:
    return np.nanmin(logits, -1)


def lowest_scores(logits: np.ndarray) -> np.ndarray:
    return probabilities(lowest_logits(logits))
