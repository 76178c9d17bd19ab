"""The user's retriever as a reward, and the reply as a guide to the passages that it should have found."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import softmax

from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import Groups, episodes_of
from rejoinder.policies.query.forms import newest_first, shortened
from rejoinder.policies.query.memory import Memory
from rejoinder.policies.speakers import Embed
from rejoinder.rewards.settings import ReplySettings
from rejoinder.search.lexical import Bm25, best_first
from rejoinder.search.passages import as_id
from rejoinder.user_code import UserCode

Retriever = Callable[[Sequence[str]], list[list[str]]]
"""Given queries, it returns the ids of each one's best `DEPTH` passages."""

DEPTH = 10
WANTED = "wanted_passages"
"""The field of a turn that maps the ids of the passages that it needs to their chances."""

_REPLY_WORDS, _HISTORY, _PASSAGES_AT_ONCE = 80, 8, 1 << 17


def by_bm25(index: Bm25, ids: Sequence[str], queries: Sequence[str]) -> list[list[str]]:
    return [[ids[at] for at in row] for row in index.search(queries, DEPTH)]


def by_vectors(
    embed: Embed, prompt: str, vectors: np.ndarray, ids: Sequence[str], queries: Sequence[str]
) -> list[list[str]]:
    asked, places, scores = embed([prompt + query for query in queries]), [], []
    for start in range(0, len(vectors), _PASSAGES_AT_ONCE):
        top = best_first(block := asked @ vectors[start : start + _PASSAGES_AT_ONCE].T, DEPTH)
        places.append(start + top)
        scores.append(np.take_along_axis(block, top, 1))
    return [
        [ids[at] for at in row]
        for row in np.take_along_axis(np.hstack(places), best_first(np.hstack(scores), DEPTH), 1)
    ]


class OwnRetriever:
    def __init__(self, code: UserCode, ids: Sequence[str]) -> None:
        self.code, self._object, self._ids = code, code.instance(), set(ids)

    def __call__(self, queries: Sequence[str]) -> list[list[str]]:
        with self.code.blamed():
            found = getattr(self._object, "search", self._object)(list(queries), DEPTH)
            rows = [[*dict.fromkeys(map(as_id, row))][:DEPTH] for _, row in zip(queries, found, strict=True)]
        if any(rows) and self._ids.isdisjoint(names := [name for row in rows for name in row]):
            raise RejoinderError(f"{self.code.title} gave {names[0][:80]!r}, and no id that search.pages has.")
        return rows


def retrieval_reward(retriever: Retriever, groups: Groups) -> list[float]:
    """Return each query's best reciprocal rank of a wanted passage, times its chance against the likeliest one's."""
    episodes, rewards = episodes_of(groups), []
    for episode, found in zip(episodes, retriever([each.steps[0].output.text for each in episodes]), strict=True):
        wanted = episode.fields[WANTED]
        rewards.append(
            max((wanted.get(name, 0) / rank for rank, name in enumerate(found, 1)), default=0) / max(wanted.values())
        )
    return rewards


def ranking_figures(found: Sequence[str], wanted: Mapping[str, float]) -> dict[str, float]:
    """Return MRR, nDCG and recall at `DEPTH`. A passage is right if it is at least half as likely as any other."""
    right = {name for name, chance in wanted.items() if 2 * chance >= max(wanted.values())}
    ranks = np.array([rank for rank, name in enumerate(found, 1) if name in right])
    ideal = (1 / np.log2(2 + np.arange(min(len(right), DEPTH)))).sum()
    return {
        "mrr": float(max(1 / ranks, default=0)),
        "ndcg": float((1 / np.log2(1 + ranks)).sum() / ideal),
        "recall": len(ranks) / len(right),
    }


def reply_passages(
    memory: Memory, embed: Embed, settings: ReplySettings, turns: Sequence[Turn]
) -> list[tuple[float, dict[int, float]]]:
    """This is RA. For each turn, return how well its reply matches any passage, and the chances of the likeliest.

    A passage's score is its likeness to the reply, in words and in meaning, with a share of the history's.
    """
    replies = [" ".join([*turn.queries, shortened(turn.response, 2 * _REPLY_WORDS)]) for turn in turns]
    vectors, found = embed(replies), []
    cosines = vectors @ memory.vectors.T
    both = cosines + memory.nearest_stretch(vectors)
    for turn, in_words, in_meaning, match in zip(turns, memory.bm25(replies), both, cosines.max(1), strict=True):
        said = [shortened(text, _REPLY_WORDS) for _, text in newest_first(turn)[:_HISTORY]]
        history = 0.5 ** np.arange(len(said)) @ memory.bm25(said)
        chances = softmax((in_words + settings.cosine * in_meaning + settings.history * history) / settings.temperature)
        likeliest = {
            int(memory.places[at]): float(chances[at])
            for at in best_first(chances, DEPTH)
            if chances[at] > chances.max() / 200
        }
        found.append((float(match), likeliest))
    return found
