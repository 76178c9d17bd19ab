"""A trained query producer in use."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

from rejoinder.actors.worker import Part
from rejoinder.data.formats import from_messages
from rejoinder.data.reading import read_labelled
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import outputs_of
from rejoinder.policies.query import producer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import find_export, local_pool
from rejoinder.recipes.semidqg.evaluation import Predictor, evaluate, evaluate_recall
from rejoinder.search.recall import Search, open_search, require_titles
from rejoinder.search.settings import SearchSettings

Messages = Sequence[Mapping[str, Any]]
_MOST_BEAMS = 64


class QueryProducer:
    def __init__(self, predict: Predictor, abstains: bool) -> None:
        self._predict, self._abstains = predict, abstains

    @classmethod
    def load(cls, path: str | PathLike[str], precision: str = "fp32") -> Self:
        """From a run's folder, or its `model/`."""
        folder, details = find_export(path, "semidqg")
        settings = InputSettings(**details["input"])
        pool, model = local_pool(precision), Part(producer.QueryProducer.load, folder, settings)
        pool.run(bool, model)  # Load it now, and not at the first query.
        return cls(Predictor(pool, model), settings.abstains)

    def query(self, messages: Messages) -> str:
        """The search query for the assistant's next reply. It is empty if the reply needs no search."""
        return next(iter(self.queries([messages])[0]), "")

    def queries(self, conversations: Sequence[Messages], top_k: int = 1) -> list[list[str]]:
        """For each conversation, up to `top_k` distinct queries for its next reply, best first, or none."""
        return self.for_turns([from_messages(messages).next_turn() for messages in conversations], top_k)

    def for_turns(self, turns: Sequence[Turn], top_k: int = 1) -> list[list[str]]:
        if not 1 <= top_k <= _MOST_BEAMS:
            raise RejoinderError(f"top_k must be from 1 to {_MOST_BEAMS}.")
        groups = self._predict.pool.run(producer.QueryProducer.answer, self._predict.model, turns, top_k)
        found = [[each.text for each in outputs_of(group)] for group in groups]
        return [list(filter(None, texts)) if texts[0] else [] for texts in found] if self._abstains else found

    def evaluate(self, turns: Sequence[Turn], search: Search | None = None) -> dict[str, float]:
        if search:
            require_titles(search, turns)
        found = evaluate(self._predict, turns)
        return (found.joined(evaluate_recall(search, self._predict, turns, found)) if search else found).metrics


def evaluate_file(model: str, file: str, settings_of: Callable[..., Any], precision: str) -> dict[str, float]:
    settings = settings_of(search=SearchSettings())
    turns, search = (
        read_labelled(file, settings.data),
        open_search(settings.search) if settings.search.backend else None,
    )
    return QueryProducer.load(model, precision).evaluate(turns, search)
