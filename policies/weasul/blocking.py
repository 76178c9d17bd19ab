"""How WeaSuL explores (section 3.7): by Dynamic Blocking (Niu et al. 2020), and by choosing among candidates."""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Candidate, Decoding, Tokens
from rejoinder.policies.engine.vocabulary import WORD_STARTS
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.policies.speakers import DialoguePolicy, Embed, ModelSpeaker

_CLOSED_CLASS = """
    a an the this that these those some any each every no all both either neither
    i me my mine myself you your yours yourself he him his she her hers it its we us our ours they them their theirs
    who whom whose what which when where why how there here
    am is are was were be been being do does did don doesn didn have has had isn aren wasn
    can could will would shall should may might must not
    and or but nor so if because as than while although though whether
    of in on at to for from by with about into over under up down out off after before between through without
"""


class DynamicBlocking:
    """Bars each candidate from a random share of its source's bigrams."""

    def __init__(self, pieces: Sequence[str]) -> None:
        # Only the first piece of an open-class word: banning others would garble words or break the grammar.
        closed = set(_CLOSED_CLASS.split())
        self.bannable = [
            piece.startswith(WORD_STARTS) and piece[1:].isalnum() and piece[1:].lower() not in closed
            for piece in pieces
        ]

    def bans(
        self, sources: Sequence[Sequence[Tokens]], chances: Sequence[Sequence[float]], rng: np.random.Generator
    ) -> Bans:
        """Return the bigrams that are barred, with a candidate for each source and each chance of keeping a bigram."""
        counts = np.array([len(row) for row in chances])
        bigrams = [
            sorted({pair for tokens in source for pair in pairwise(tokens) if self.bannable[pair[1]]})
            for source in sources
        ]
        width = max(1, *map(len, bigrams))
        table = np.array([[*row, *[(-1, 0)] * (width - len(row))] for row in bigrams]).repeat(counts, 0)
        kept = rng.random(table.shape[:2]) < np.concatenate(chances)[:, None]
        return Bans(counts, np.where(kept, table[:, :, 0], -1), table[:, :, 1].copy())


def candidates_needed(settings: SelfPlaySettings, rng: np.random.Generator) -> int:
    """Exploring speaks any one of the candidates. They are independent samples, so then only that one is drawn."""
    return 1 if rng.random() < settings.exploration else settings.candidates


def choose_reply(candidates: Sequence[Candidate], rng: np.random.Generator) -> Candidate:
    """Return one of the two likeliest."""
    likeliest = sorted(candidates, key=lambda candidate: -candidate.mean_logprob)[:2]
    return likeliest[rng.integers(len(likeliest))]


class ExploringSpeaker(ModelSpeaker):
    """A speaker that chooses among blocked candidates in an exploring episode, and samples the policy in any other."""

    def __init__(self, model: DialoguePolicy, embed: Embed, settings: SelfPlaySettings) -> None:
        super().__init__(model, "assistant", embed)
        self.settings, self.blocking = settings, DynamicBlocking(model.vocabulary.pieces())

    def sample(self, groups: list[list[Episode]], states: list[Any], decoding: Decoding) -> list[list[Candidate]]:
        rng, settings, encode = np.random.default_rng(decoding.seed), self.settings, self.model.vocabulary.encode
        rows = [
            [[settings.blocking] * candidates_needed(settings, rng) if each.exploring else [0.0] for each in group]
            for group in groups
        ]
        sources = [
            encode([text for _, text in group[0].utterances()[-2:]]) if group[0].exploring else [] for group in groups
        ]
        bans = self.blocking.bans(sources, [[chance for own in row for chance in own] for row in rows], rng)
        found = map(iter, self.model.generate(states, decoding, bans))
        return [
            [choose_reply([*islice(each, len(own))], rng) for own in row] for row, each in zip(rows, found, strict=True)
        ]
