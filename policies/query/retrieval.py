"""The query producer for retrieval. It guesses which passages a reply will need, and writes a query that finds them."""

from collections.abc import Sequence

import numpy as np
import torch

from rejoinder.data.records import Turn
from rejoinder.data.streams import chunks
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Groups, Step
from rejoinder.policies.query.forms import FORMS, SIMPLE, Draft, simple_query
from rejoinder.policies.query.memory import Memory
from rejoinder.policies.query.ranker import Ranker
from rejoinder.policies.query.reading import Reading, read, texts_to_embed
from rejoinder.policies.speakers import Embed

_PASSAGES_DRAWN_ON, _TURNS_AT_ONCE = 6, 64


class RetrievalProducer:
    def __init__(
        self, ranker: Ranker, memory: Memory, embed: Embed, form: str | None = None, abstain_from: float = 1.0
    ) -> None:
        """`form` names one of `FORMS` or `SIMPLE`. With None, the ranker chooses one of `FORMS` for each turn."""
        self.ranker, self.memory, self.embed, self.form, self.abstain_from = ranker, memory, embed, form, abstain_from

    def readings(self, turns: Sequence[Turn], logged: bool = False, as_if_new: bool = False) -> list[Reading]:
        """Turns that are `logged` are in the memory. `as_if_new` also hides the passages that only they brought in."""
        texts, owners = [texts_to_embed(turn) for turn in turns], self.memory.arrays["owners"]
        vectors = np.split(self.embed([text for each in texts for text in each]), np.cumsum([*map(len, texts)]))
        numbers = [int(turn.dialogue or 0) if logged else -1 for turn in turns]
        return [
            read(self.memory, turn, own, number, owners == number if as_if_new else None)
            for turn, own, number in zip(turns, vectors, numbers, strict=False)
        ]

    def _drafts(self, readings: Sequence[Reading]) -> tuple[list[Draft], list[np.ndarray]]:
        """Return each turn's draft, and the state in which its form is chosen."""
        memory, drafts = self.memory, []
        with torch.autocast(next(self.ranker.parameters()).device.type, enabled=False):
            states = self.ranker.confidence(readings, guess := self.ranker(readings)).cpu().numpy()
        for reading, weights, chances in zip(
            readings, guess.weights.cpu().numpy(), guess.logits.softmax(1).cpu().numpy(), strict=True
        ):
            best = np.argsort(-chances, kind="stable")[:_PASSAGES_DRAWN_ON]
            found = (
                [column[at] for at in reading.candidates[best]]
                for column in (memory.titles, memory.leads, memory.keywords)
            )
            drafts.append(Draft(reading.question, reading.words, weights[: len(reading.words)], chances[best], *found))
        return drafts, list(states)

    def candidates(self, count: int, turns: Sequence[Turn], seed: int) -> Groups:
        """Sample this many different forms of query for each logged turn, for Stage 3."""
        drafts, states = self._drafts(self.readings(turns, logged=True, as_if_new=True))
        logprobs, forms = self.ranker.form_logprobs(states).cpu().numpy(), list(FORMS.items())
        drawn = np.argsort(-logprobs - np.random.default_rng(seed).gumbel(size=logprobs.shape))[:, :count].tolist()
        return [
            [
                Episode(turn).take(
                    Step(
                        Candidate((at,), float(own[at]), False, forms[at][1].write(draft)),
                        state,
                        notes={"form": forms[at][0]},
                    )
                )
                for at in row
            ]
            for turn, draft, state, own, row in zip(turns, drafts, states, logprobs, drawn, strict=True)
        ]

    def queries(self, turns: Sequence[Turn], count: int = 1) -> list[list[str]]:
        """Return up to `count` different queries for each turn, best first, or none if it needs no search."""
        return [found for chunk in chunks(turns, _TURNS_AT_ONCE) for found in self._queries(chunk, count)]

    def _queries(self, turns: Sequence[Turn], count: int) -> list[list[str]]:
        if self.form in SIMPLE and count == 1 and self.abstain_from == 1:
            return [[simple_query(self.form, turn)] for turn in turns]
        drafts, states = self._drafts(readings := self.readings(turns))
        orders = self.ranker.form_logprobs(states).argsort(dim=1, descending=True, stable=True).tolist()
        skips, names, found = self.ranker.skip_logits(readings).float().sigmoid().tolist(), list(FORMS), []
        for turn, draft, order, skip in zip(turns, drafts, orders, skips, strict=True):
            forms = [*filter(None, [self.form]), *(names[at] for at in order)][: 1 if count == 1 else None]
            texts = (simple_query(name, turn) if name in SIMPLE else FORMS[name].write(draft) for name in forms)
            found.append(
                [] if self.abstain_from < 1 and skip >= self.abstain_from else list(dict.fromkeys(texts))[:count]
            )
        return found
