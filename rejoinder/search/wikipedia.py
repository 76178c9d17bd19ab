"""Wikipedia's search API."""

import json
import re
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from rejoinder.errors import RejoinderError
from rejoinder.search.settings import SearchSettings

RETRY = Retry(total=5, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504))
_LONGEST_QUERY = 300
"""The API refuses more characters than this."""
_ANONYMOUS_PAUSE = 6.0
_PASSING = re.compile("busy|ratelimited|maxlag|backend-error")
"""Codes of errors that come with status 200, and go away."""


class Wikipedia:
    def __init__(self, settings: SearchSettings, cache: Path) -> None:
        self._url, self._cache, self._session = settings.url, cache, requests.Session()
        contact = f" ({settings.contact})" * bool(settings.contact)
        self._session.headers["User-Agent"] = f"Rejoinder/{version('rejoinder')}{contact}"
        self._session.mount(settings.url, HTTPAdapter(max_retries=RETRY))
        limited = not contact and str(urlsplit(settings.url).hostname).endswith("wikipedia.org")
        self.pause = max(1 / settings.requests_per_second, _ANONYMOUS_PAUSE * limited)
        self._last = -self.pause
        try:
            cache.parent.mkdir(parents=True, exist_ok=True)
            self._execute("CREATE TABLE IF NOT EXISTS answers (request TEXT PRIMARY KEY, titles TEXT)")
        except (OSError, sqlite3.Error) as error:
            raise RejoinderError(f"Cannot keep searches in {cache}: {error}. Set XDG_CACHE_HOME.") from None

    def _ask(self, fields: dict[str, Any]) -> list[str]:
        for attempt in range(int(RETRY.total or 0) + 1):
            time.sleep(max(0.0, self._last + self.pause - time.monotonic(), RETRY.backoff_factor * (2**attempt - 1)))
            self._last = time.monotonic()
            try:
                (response := self._session.get(self._url, params=fields, timeout=120)).raise_for_status()
                if not _PASSING.search((answer := response.json()).get("error", {}).get("code", "")):
                    return [result["title"] for result in answer["query"]["search"]]
            except requests.RequestException as error:
                raise RejoinderError(f"{self._url} failed: {error}") from None
            except (LookupError, TypeError, AttributeError):
                break
        raise RejoinderError(f"{self._url} answered: {response.text[:300]}")

    def _execute(self, statement: str, *values: str) -> Any:
        with closing(sqlite3.connect(self._cache, timeout=60)) as database, database:
            return database.execute(statement, values).fetchone()

    def search(self, query: str, count: int) -> Sequence[str]:
        """Raises if the search fails: that is not the same as finding nothing."""
        # The search language gives these a meaning, and a query is only words.
        text = " ".join(query.translate(dict.fromkeys(map(ord, '":*?~!-\\'), " ")).split())[:_LONGEST_QUERY]
        if not text:
            return []
        request = json.dumps([self._url, text, count])
        if stored := self._execute("SELECT titles FROM answers WHERE request = ?", request):
            return json.loads(stored[0])
        fields = {"action": "query", "list": "search", "srsearch": text, "srlimit": count, "srprop": ""}
        titles = self._ask(fields | {"format": "json"})
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", request, json.dumps(titles))
        return titles
