"""Recall@k: whether one of a turn's first k queries finds a right page."""

from collections.abc import Callable, Sequence
from functools import cache

from rejoinder.data.records import Turn
from rejoinder.data.streams import draw
from rejoinder.errors import RejoinderError
from rejoinder.scratch import cache_home
from rejoinder.search.settings import SearchSettings

Search = Callable[[str], Sequence[str]]
_LABELS_TRIED = 20


def open_search(settings: SearchSettings) -> Search:
    """Return a function from a query to the titles of its results."""
    if settings.backend in ("dense", "custom"):
        raise RejoinderError(f"search.backend={settings.backend} is for the semidqg-rag presets and their models.")
    if settings.backend == "bm25":
        from rejoinder.search.index import SearchIndex

        search = SearchIndex.load(settings.pages_file).search
    else:
        from rejoinder.search.wikipedia import Wikipedia

        search = Wikipedia(settings, cache_home() / "searches.sqlite").search
    return cache(lambda query: search(query, settings.results))


def finds(search: Search, queries: Sequence[str], titles: Sequence[str]) -> bool:
    wanted = {title.casefold() for title in titles}
    return any(" ".join(title.split()).casefold() in wanted for query in queries for title in search(query))


def require_titles(search: Search, turns: Sequence[Turn]) -> None:
    """Refuse labels that are not the titles of pages, by which no query could ever find the right one."""
    labels = draw(dict.fromkeys(turn.queries for turn in turns if turn.queries), _LABELS_TRIED, seed=0)
    missed = [titles[0] for titles in labels if not finds(search, titles, titles)]
    if 2 * len(missed) > len(labels):
        raise RejoinderError(
            f"Recall needs labels that are the titles of pages. Of {len(labels)} labels, {len(missed)} find no page "
            f"with that title, such as {missed[0]!r}. Set search.backend=null, or search pages that have them."
        )
