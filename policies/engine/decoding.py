"""The one decoding loop: greedy, beam search, sampling and blocked sampling, for both policies."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rejoinder.errors import Diverged
from rejoinder.policies.engine.interface import Candidate, Decoding

_BLOCK = 128
"""Searches over the vocabulary first pick a block of this many tokens, which spares them most of it."""
_DECISIVE = 1e3
"""Added to a logit, or taken from it. It is finite, so that beams can still be ranked."""
STEPS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 8}
"""Seeing which rows have finished makes the host wait for a GPU, so there finished rows idle for a few steps."""


class Bans(NamedTuple):
    """Samples, each with bigrams that it may not produce. They take the place of `Decoding.count`."""

    counts: np.ndarray
    """Samples of each source."""
    first: np.ndarray
    """[samples, bigrams], with -1 in unused slots."""
    second: np.ndarray

    def of(self, sources: Sequence[int]) -> "Bans":
        ends = self.counts.cumsum()
        rows = np.concatenate([np.arange(ends[at] - self.counts[at], ends[at]) for at in sources])
        return Bans(self.counts[list(sources)], self.first[rows], self.second[rows])


class Stepping(Protocol):
    """A model that has been given its sources."""

    sources: int
    end: int
    device: torch.device

    def first_logits(self) -> Tensor:
        """A row for each source."""

    def logits(self, tokens: Tensor, parents: Tensor | None) -> Tensor:
        """Feed one token for each row. Row i continues the last step's row `parents[i]`, or row i without them."""

    def regroup(self, rows_per_source: np.ndarray) -> None:
        """Told before a step in which the sources have other numbers of rows."""


def decode(steps: Stepping, how: Decoding, max_tokens: int, bans: Bans | None = None) -> list[list[Candidate]]:
    sources, device, max_tokens = steps.sources, steps.device, how.max_tokens or max_tokens
    beams = how.count > 1 and not how.sample
    search = (_Beams if beams else _Samples)(sources, how, steps.end, max_tokens, device, bans)
    logits = steps.first_logits()
    if how.empty_from is not None:
        logits = logits.float().log_softmax(-1)
        own = logits[:, steps.end].clone()
        logits[:, steps.end] += torch.where(own.exp() >= how.empty_from, _DECISIVE, -_DECISIVE)
        pushes, normalisers = (logits[:, steps.end] - own).tolist(), logits.logsumexp(-1).tolist()
    check_every = STEPS_BETWEEN_CHECKS[device.type]
    for position in range(max_tokens):
        tokens, parents = search.advance(logits if how.temperature == 1 else logits.float() / how.temperature, position)
        changed = position == 0
        if (position + 1) % check_every == 0 and (kept := search.drop_finished()) is not None:
            if not len(kept):
                break
            tokens, parents, changed = tokens[kept], kept if parents is None else parents[kept], True
        if changed:
            steps.regroup(np.bincount(search.owners[search.live], minlength=sources))
        if position + 1 < max_tokens:
            logits = steps.logits(tokens, parents)
    groups = search.candidates()
    if not all(group and all(math.isfinite(each.logprob) for each in group) for group in groups):
        raise Diverged("the model's outputs are not finite")
    if how.empty_from is None:
        return groups
    return [  # Undo the push, so that each log-probability is the model's own.
        [each._replace(logprob=each.logprob + total - push * (each.tokens[0] == steps.end)) for each in group]
        for group, push, total in zip(groups, pushes, normalisers, strict=True)
    ]


def _in_blocks(x: Tensor, fill: float) -> Tensor:
    extra = -x.shape[1] % _BLOCK
    return (F.pad(x, (0, extra), value=fill) if extra else x).unflatten(1, (-1, _BLOCK))


class _Search:
    """The outputs so far. `owners` has each candidate's source, and `live` lists the candidates still in the batch."""

    def __init__(
        self, sources: int, how: Decoding, end: int, max_tokens: int, device: torch.device, bans: Bans | None
    ) -> None:
        self.how, self.end, self.max_tokens = how, end, max_tokens
        self.owners = np.arange(sources).repeat(bans.counts if bans else how.count)
        total = len(self.owners)
        self.live = np.arange(total)
        self.ids = torch.arange(total, device=device)
        self.done = torch.zeros(total, dtype=torch.bool, device=device)
        self.tokens = torch.zeros(total, max_tokens, dtype=torch.long, device=device)
        self.lengths = torch.zeros(total, dtype=torch.long, device=device)
        self.logprobs = torch.zeros(total, device=device)
        self.bans = [torch.from_numpy(side).to(device) for side in bans[1:] if side.size] if bans else []
        self._prepare(sources, device)

    def _prepare(self, sources: int, device: torch.device) -> None:
        raise NotImplementedError

    def advance(self, logits: Tensor, position: int) -> tuple[Tensor, Tensor | None]:
        """Return each live candidate's next token, and the row of `logits` that it continues."""
        raise NotImplementedError

    def drop_finished(self) -> Tensor | None:
        """The rows that go on, or None if all do."""
        going = ~self.done.cpu().numpy()
        if going.all():
            return None
        kept = torch.from_numpy(np.flatnonzero(going)).to(self.ids.device)
        self.live, self.ids, self.done = self.live[going], self.ids[kept], self.done[kept]
        return kept

    def candidates(self) -> list[list[Candidate]]:
        lengths = self.lengths.tolist()
        rows = zip(self.tokens[:, : max(lengths)].tolist(), lengths, self.logprobs.tolist(), strict=True)
        groups: list[list[Candidate]] = [[] for _ in range(self.owners[-1] + 1)]
        for owner, (tokens, length, logprob) in zip(self.owners.tolist(), rows, strict=True):
            if length:
                cut_off = tokens[length - 1] != self.end
                groups[owner].append(Candidate(tuple(tokens[:length]), logprob, cut_off))
        return groups


class _Samples(_Search):
    """Independent rows. Log-probabilities are the policy's own, before any ban."""

    def _prepare(self, sources: int, device: torch.device) -> None:
        # Drawn in advance, so that a candidate's luck does not depend on when others leave the batch.
        generator = torch.Generator().manual_seed(self.how.seed)
        self.uniform = torch.rand(self.max_tokens, len(self.ids), 2, generator=generator).to(device)

    def advance(self, logits: Tensor, position: int) -> tuple[Tensor, Tensor | None]:
        probs, parents = logits.softmax(-1, torch.float32), None
        if position == 0:
            parents = torch.from_numpy(self.owners).to(probs.device)
            probs = probs[parents]
        elif self.bans:
            first, second = (side.index_select(0, self.ids) for side in self.bans)
            # Not quite zero: a ban on the only likely token must still leave something to draw.
            allowed = torch.where(first == self.tokens[self.ids, position - 1, None], 1e-30, 1.0)
            probs.scatter_reduce_(1, second, allowed, "prod")
        blocks, rows = _in_blocks(probs, 0.0), torch.arange(len(probs), device=probs.device)
        if self.how.sample:
            outer, inner = self.uniform[position, self.ids].unbind(1)
            block = _draw(blocks.sum(-1), outer)
            tokens = block * _BLOCK + _draw(blocks[rows, block], inner)
        else:
            block = blocks.amax(-1).argmax(-1)
            tokens = block * _BLOCK + blocks[rows, block].argmax(-1)
        self.tokens[:, position].index_copy_(0, self.ids, tokens)
        self.lengths.index_add_(0, self.ids, (~self.done).long())
        self.logprobs.index_add_(0, self.ids, probs.gather(1, tokens[:, None])[:, 0].log().masked_fill(self.done, 0.0))
        self.done |= tokens == self.end
        return tokens, parents


def _draw(weights: Tensor, uniform: Tensor) -> Tensor:
    """An index for each row, in proportion to its weights. Never one whose weight is zero."""
    cumulative = weights.cumsum(-1)
    return (cumulative < ((1 - uniform) * cumulative[:, -1])[:, None]).sum(-1)


class _Beams(_Search):
    """Beam search as `generate` does it with `early_stopping=True`: a source stops once `count` outputs have ended.

    Outputs are ranked by their mean log-probability.
    """

    def _prepare(self, sources: int, device: torch.device) -> None:
        self.running = torch.zeros(sources, 1, device=device)
        self.prefixes = torch.zeros(sources, 1, self.max_tokens, dtype=torch.long, device=device)

    def advance(self, logits: Tensor, position: int) -> tuple[Tensor, Tensor | None]:
        count, (sources, width) = self.how.count, self.running.shape
        source = torch.arange(sources, device=logits.device)[:, None]
        # Twice `count` continuations leave `count` that go on, even if every beam ends here.
        blocks = _in_blocks(logits.log_softmax(-1, torch.float32), -torch.inf).unflatten(0, (sources, width))
        peaks = (blocks.amax(-1) + self.running[:, :, None]).flatten(1)
        best = peaks.topk(min(2 * count, peaks.shape[1])).indices
        beam, block = best // blocks.shape[2], best % blocks.shape[2]
        totals, place = (blocks[source, beam, block] + self.running[source, beam, None]).flatten(1).topk(2 * count)
        beam, tokens = beam[source, place // _BLOCK], block[source, place // _BLOCK] * _BLOCK + place % _BLOCK
        prefixes = self.prefixes[source, beam]
        prefixes[:, :, position] = tokens
        ends = (tokens == self.end) | (position == self.max_tokens - 1)

        ids = self.ids.view(sources, count)
        fresh = ends[:, :count] & ~self.done.view(sources, count) & totals[:, :count].isfinite()
        lengths = torch.cat([self.lengths[ids], fresh * (position + 1)], 1)
        logprobs = torch.cat([self.logprobs[ids], totals[:, :count]], 1)
        top = (logprobs / lengths).masked_fill(lengths == 0, -torch.inf).topk(count).indices
        self.tokens[ids] = torch.cat([self.tokens[ids], prefixes[:, :count]], 1)[source, top]
        self.lengths[ids], self.logprobs[ids] = lengths[source, top], logprobs[source, top]
        self.done = (lengths[source, top] > 0).all(1).repeat_interleave(count, output_size=len(self.ids))

        self.running, going = totals.masked_fill(ends, -torch.inf).topk(count)
        self.prefixes = prefixes[source, going]
        return tokens[source, going].flatten(), (source * width + beam[source, going]).flatten()

    def drop_finished(self) -> Tensor | None:
        kept = super().drop_finished()
        if kept is not None:
            sources = kept[:: self.how.count] // self.how.count
            self.running, self.prefixes = self.running[sources], self.prefixes[sources]
        return kept
