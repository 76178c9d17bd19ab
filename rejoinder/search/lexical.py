"""BM25 over passages, as a sparse matrix. Its scores are those of bm25s with English stop words and stems."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import Stemmer
from bm25s.stopwords import STOPWORDS_EN
from scipy import sparse

from rejoinder.data.words import CHINESE
from rejoinder.errors import RejoinderError

UNSPACED = f"{CHINESE}\u3040-\u30ff\u0e00-\u0e7f"
"""Chinese, Japanese and Thai are written without spaces, so each of their characters is a term."""
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]{{2,}}")
_K1, _B = 1.5, 0.75
_STOP_WORDS = frozenset(STOPWORDS_EN)
_SCORES_AT_ONCE = 1 << 24


@lru_cache(1 << 20)
def _stem(word: str) -> str:
    return Stemmer.Stemmer("english", 0).stemWord(word)  # One stemmer cannot serve two threads.


def terms(text: str) -> list[str]:
    return [_stem(word) for word in _WORD.findall(text.lower()) if word not in _STOP_WORDS]


def count_terms(rows: Iterable[Iterable[str]], vocabulary: Mapping[str, int]) -> Any:
    """Return [rows, vocabulary], with how often each row has each term."""
    known = [[vocabulary[term] for term in row if term in vocabulary] for row in rows]
    columns, ends = np.array([at for row in known for at in row], np.int32), np.cumsum([0, *map(len, known)])
    counts = sparse.csr_array((np.ones(len(columns), np.float32), columns, ends), (len(known), len(vocabulary)))
    counts.sum_duplicates()
    return counts


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the places of each row's highest scores."""
    top = np.sort(np.argpartition(-scores, min(count, scores.shape[-1]) - 1)[..., :count])
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, -1), kind="stable"), -1)


class Bm25:
    def __init__(self, texts: Iterable[str]) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        try:
            counts = (counter := CountVectorizer(analyzer=terms, dtype=np.float32)).fit_transform(texts)
        except ValueError:
            raise RejoinderError("The passages have no words to index.") from None
        self.vocabulary: dict[str, int] = {term: int(at) for term, at in counter.vocabulary_.items()}
        frequency, lengths = np.bincount(counts.indices), np.asarray(counts.sum(1))[:, 0]
        self.idf = np.log1p((len(lengths) - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)
        counts.data /= counts.data + (_K1 * (1 - _B + _B * lengths / lengths.mean())).repeat(np.diff(counts.indptr))
        counts.data *= self.idf[counts.indices]
        self.weights = sparse.csr_array(counts.T)
        """[terms, passages]"""

    def search(self, queries: Sequence[str], count: int) -> list[list[int]]:
        """Return the best passages for each query. One that shares no term with the query is never among them."""
        found, size = [], max(1, _SCORES_AT_ONCE // self.weights.shape[1])
        for at in range(0, len(queries), size):
            scores = (count_terms(map(terms, queries[at : at + size]), self.vocabulary) @ self.weights).toarray()
            found += [top[row[top] > 0].tolist() for row, top in zip(scores, best_first(scores, count), strict=True)]
        return found
