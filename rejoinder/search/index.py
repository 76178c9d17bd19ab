"""A BM25 index over the user's pages."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import Any, Self

import bm25s
import numpy as np

from rejoinder.data.reading import parse_records
from rejoinder.data.words import words
from rejoinder.errors import RejoinderError


def _pages(record: Any) -> Iterator[tuple[str, str]]:
    if "output" in record:
        yield from ((page["title"], "") for output in record["output"] for page in output.get("provenance", ()))
    else:
        yield str(record["title"]), str(record.get("text") or "")


class SearchIndex:
    """A BM25 index of pages that have titles."""

    def __init__(self, pages: Iterable[tuple[str, str]]) -> None:
        """Pairs of a title and a text. Passages that share a title are one page."""
        terms: dict[str, list[str]] = {}
        for title, text in pages:
            terms.setdefault(title, words(title)).extend(words(text))
        if not any(terms.values()):
            raise RejoinderError("There are no pages to index.")
        self.titles = list(terms)
        self._bm25 = bm25s.BM25()
        self._bm25.index(list(terms.values()), show_progress=False)

    @classmethod
    def load(cls, source: str | PathLike[str]) -> Self:
        """Build it from records with a `title` and perhaps a `text`, or from the titles in a KILT file."""
        return cls(
            page
            for pages in parse_records(str(source), lambda record: list(_pages(record)), ["title"])
            for page in pages
        )

    def search(self, query: str, count: int) -> Sequence[str]:
        """Return the best pages' titles. A page that shares no word with the query is never among them."""
        scores = self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(words(query)))
        found = np.flatnonzero(scores > 0)
        return [self.titles[at] for at in found[np.argsort(-scores[found], kind="stable")[:count]]]
