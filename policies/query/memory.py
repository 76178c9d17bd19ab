"""What a query producer remembers of an index and of the logs that it learned from."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from scipy import sparse

from rejoinder.data.records import Turn
from rejoinder.policies.query.forms import pieces, question, shortened
from rejoinder.search.lexical import Bm25, count_terms, terms
from rejoinder.search.passages import Passages

_LEAD_WORDS, _KEYWORDS, _STRETCHES, _CHARACTERS_CUT = 80, 32, 6, 1500
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[。！？])(?=.)")


def stretches(text: str) -> list[str]:
    """Cut the start of a passage into its sentences, joined where there are too many. There is always at least one."""
    sentences = _SENTENCE_END.split(" ".join(text[:_CHARACTERS_CUT].split()))
    return [" ".join(part) for part in np.array_split(np.array(sentences, object), min(len(sentences), _STRETCHES))]


def choose_passages(index: Bm25, turns: Sequence[Turn], limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of all the passages or, if they are over the limit, of those that match these turns best.

    With them comes, for each, the one dialogue that brought it in, or -1 if it would be there without any one.
    """
    if (total := index.weights.shape[1]) <= limit:
        return np.arange(total), np.full(total, -1)
    texts = [f"{question(turn)} {shortened(turn.response, 200)} {' '.join(turn.queries)}" for turn in turns]
    owners: dict[int, Any] = {}
    for rank in zip_longest(*index.search(texts, max(4, 3 * limit // len(texts)))):
        for turn, at in zip(turns, rank, strict=True):
            if at is not None and (at in owners or len(owners) < limit):
                owners[at] = turn.dialogue if owners.get(at, turn.dialogue) == turn.dialogue else -1
    places = sorted(owners) or [0]
    return np.array(places), np.array([owners.get(at, -1) for at in places])


class Memory:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """`arrays` are all that it stores: see `Memory.of` and `Memory.with_logs`."""
        self.arrays, self.places, self.vectors, self.idf = arrays, arrays["places"], arrays["vectors"], arrays["idf"]
        text = json.loads(arrays["text"].tobytes())
        self.titles, self.leads, self.keywords = text["titles"], text["leads"], text["keywords"]
        self.vocabulary = {term: at for at, term in enumerate(text["terms"])}
        self.weights = sparse.csr_array(
            (arrays["data"], arrays["indices"], arrays["indptr"]), (len(self.idf), len(self.places))
        )
        """BM25's [terms, passages], as the whole index has them."""

    @classmethod
    def of(
        cls, passages: Passages, index: Bm25, places: np.ndarray, owners: np.ndarray, vectors: Sequence[np.ndarray]
    ) -> Self:
        """Build a memory of these passages.

        `vectors` has, for each passage, its own vector and then those of its `stretches`.
        """
        weights, keywords = index.weights[:, places], []
        by_passage = weights.T.tocsr()
        for row, at in enumerate(places):
            own = slice(*by_passage.indptr[row : row + 2])
            weight = dict(zip(by_passage.indices[own].tolist(), by_passage.data[own].tolist(), strict=True))
            worth = {
                spelling: sum(weight.get(index.vocabulary.get(term, -1), 0) for term in key) / len(key)
                for key, spelling in {key: spelling for spelling, key in pieces(passages.whole(at))}.items()
            }
            keywords.append([each for each, _ in Counter(worth).most_common(_KEYWORDS)])
        text = {
            "titles": [" ".join(passages.titles[at].split()) for at in places],
            "leads": [" ".join(passages.texts[at][: 12 * _LEAD_WORDS].split()[:_LEAD_WORDS]) for at in places],
            "keywords": keywords,
            "terms": sorted(index.vocabulary, key=index.vocabulary.__getitem__),
        }
        arrays = {
            "places": places,
            "owners": owners,
            "vectors": np.array([each[0] for each in vectors]),
            "stretch_vectors": np.concatenate([each[1:] for each in vectors]),
            "stretch_starts": np.cumsum([0, *(len(each) - 1 for each in vectors)])[:-1],
            "idf": index.idf,
            "text": np.frombuffer(json.dumps(text).encode(), np.uint8),
        }
        return cls(arrays | {name: getattr(weights, name) for name in ("data", "indices", "indptr")})

    def with_logs(
        self, said: Sequence[str], vectors: np.ndarray, dialogues: np.ndarray, passages: np.ndarray, chances: np.ndarray
    ) -> "Memory":
        """Add how common each term is in what was `said`, and each logged turn's vector and likeliest passages."""
        common = (count_terms(map(terms, said), self.vocabulary) > 0).sum(0) / max(len(said), 1)
        logs = {"common": common.astype(np.float32), "log_vectors": vectors, "log_dialogues": dialogues}
        return Memory({**self.arrays, **logs, "log_passages": passages, "log_chances": chances})

    @cached_property
    def title_of(self) -> np.ndarray:
        """Return a number for each passage, which it shares with the others of its title."""
        return np.unique(self.titles, return_inverse=True)[1]

    @cached_property
    def title_shares(self) -> Any:
        """Return each term's share of a passage's title, as [terms, passages]. The terms of few titles count most."""
        present = (count_terms(map(terms, np.unique(self.titles)), self.vocabulary) > 0).astype(np.float32)
        weighted = present * np.log1p(present.shape[0] / np.maximum(present.sum(0), 1))
        return sparse.csr_array(
            sparse.csr_array(weighted / np.maximum(weighted.sum(1), 1e-6)[:, None])[self.title_of].T
        )

    def nearest_stretch(self, vectors: np.ndarray) -> np.ndarray:
        """Return each vector's highest cosine to a stretch of each passage."""
        return np.maximum.reduceat(vectors @ self.arrays["stretch_vectors"].T, self.arrays["stretch_starts"], 1)

    def bm25(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's score for each passage."""
        return (count_terms(map(terms, texts), self.vocabulary) @ self.weights).toarray()
