"""A trained query producer in use."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self

from rejoinder.actors.pool import Pool
from rejoinder.actors.query_workers import Sampler
from rejoinder.actors.sharing import SharedFolder
from rejoinder.data.formats import from_messages
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import find_export, whole_machine
from rejoinder.search.recall import Search, require_titles

Messages = Sequence[Mapping[str, Any]]
_MOST_BEAMS = 64


class QueryProducer:
    def __init__(self, sampler: Pool, abstains: bool) -> None:
        self._sampler, self._abstains = sampler, abstains

    @classmethod
    def load(cls, path: str | PathLike[str], precision: str = "fp32") -> Self:
        """From a run's folder, or its `model/`."""
        folder, details = find_export(path, "semidqg")
        settings = InputSettings(**details["input"])
        return cls(Pool(Sampler, whole_machine(precision), SharedFolder(folder), settings).start(), settings.abstains)

    def query(self, messages: Messages) -> str:
        """The search query for the assistant's next reply. It is empty if the reply needs no search."""
        return next(iter(self.queries([messages])[0]), "")

    def queries(self, conversations: Sequence[Messages], top_k: int = 1) -> list[list[str]]:
        """For each conversation, up to `top_k` distinct queries for its next reply, best first, or none."""
        return self.for_turns([from_messages(messages).next_turn() for messages in conversations], top_k)

    def for_turns(self, turns: Sequence[Turn], top_k: int = 1) -> list[list[str]]:
        if not 1 <= top_k <= _MOST_BEAMS:
            raise RejoinderError(f"top_k must be from 1 to {_MOST_BEAMS}.")
        sampled = self._sampler.submit(Sampler.answer, turns, None, top_k).result()
        found = [[candidate.text for candidate in each.candidates] for each in sampled]
        return [list(filter(None, texts)) if texts[0] else [] for texts in found] if self._abstains else found

    def evaluate(self, turns: Sequence[Turn], search: Search | None = None) -> dict[str, float]:
        from rejoinder.recipes.semidqg.evaluation import evaluate, evaluate_recall

        if search:
            require_titles(search, turns)
        found = evaluate(self._sampler, turns, None)
        return (found.joined(evaluate_recall(search, self._sampler, turns, None, found)) if search else found).metrics
