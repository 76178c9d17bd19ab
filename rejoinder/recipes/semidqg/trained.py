"""A trained query producer in use."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self

from rejoinder.actors.pool import Pool
from rejoinder.actors.worker import Part
from rejoinder.data.formats import from_messages
from rejoinder.data.reading import read_labelled
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.query import producer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import find_export, local_pool
from rejoinder.recipes.semidqg.evaluation import Predictor, evaluate, evaluate_recall
from rejoinder.recipes.semidqg.rag.export import evaluate_retrieval, exported_producer
from rejoinder.search.recall import Search, open_search, require_titles
from rejoinder.search.settings import SearchSettings

Messages = Sequence[Any]
"""Each is a dict as OpenAI's API writes it, one of LangChain's or LlamaIndex's objects, or a (role, text) pair."""
_MOST_BEAMS = 64


class QueryProducer:
    """A trained model that turns a conversation into a search query."""

    def __init__(self, pool: Pool, model: Part) -> None:
        self._pool, self._model = pool, model
        self._method = type(pool.worker.get(model)).queries  # This loads it now, and not at the first query.

    @classmethod
    def load(cls, path: str | PathLike[str], precision: str = "fp32") -> Self:
        """Load it from a run's folder, or its `model/`."""
        folder, details = find_export(path, "semidqg")
        if "rag" in details:
            return cls(local_pool(precision), exported_producer(folder, details))
        return cls(local_pool(precision), Part(producer.QueryProducer.load, folder, InputSettings(**details["input"])))

    def query(self, messages: Messages) -> str:
        """Return the search query for the assistant's next reply. It is empty if the reply needs no search."""
        return next(iter(self.queries([messages])[0]), "")

    def queries(self, conversations: Sequence[Messages], top_k: int = 1) -> list[list[str]]:
        """Return up to `top_k` distinct queries for each conversation, best first, or none if it needs no search."""
        return self.for_turns([from_messages(messages).next_turn() for messages in conversations], top_k)

    def for_turns(self, turns: Sequence[Turn], top_k: int = 1) -> list[list[str]]:
        if not 1 <= top_k <= _MOST_BEAMS:
            raise RejoinderError(f"top_k must be from 1 to {_MOST_BEAMS}.")
        return self._pool.run(self._method, self._model, turns, top_k)

    def evaluate(self, turns: Sequence[Turn], search: Search | None = None) -> dict[str, float]:
        if search:
            require_titles(search, turns)
        found = evaluate(predict := Predictor(self._pool, self._model), turns)
        return (found.joined(evaluate_recall(search, predict, turns, found)) if search else found).metrics


def evaluate_file(model: str, file: str, settings_of: Callable[..., Any], precision: str) -> dict[str, float]:
    folder, details = find_export(model, "semidqg")
    if "rag" in details:
        return evaluate_retrieval(folder, details, local_pool(precision), file, settings_of)
    settings = settings_of(search=SearchSettings())
    turns, search = (
        read_labelled(file, settings.data),
        open_search(settings.search) if settings.search.backend else None,
    )
    return QueryProducer.load(model, precision).evaluate(turns, search)
