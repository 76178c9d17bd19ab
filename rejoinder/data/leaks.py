"""Dialogues that a model has as good as seen in training."""

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from rejoinder.data.records import Message
from rejoinder.data.words import words
from rejoinder.errors import RejoinderError

T = TypeVar("T")

_log = logging.getLogger(__name__)


def _exchanges(messages: Sequence[Message]) -> list[int]:
    """Pairs of consecutive utterances, whatever their case, spacing and punctuation. Hashes keep the set small."""
    said = ["".join(words(message.text)) for message in messages]
    return [hash(pair) for pair in pairwise(said * 2 if len(said) == 1 else said)]


class Seen:
    def __init__(self, training: Iterable[Sequence[Message]]) -> None:
        self._exchanges = {exchange for messages in training for exchange in _exchanges(messages)}

    def __contains__(self, messages: Sequence[Message]) -> bool:
        """Return whether at least half of a dialogue's exchanges are in the training data."""
        found = [exchange in self._exchanges for exchange in _exchanges(messages)] if self._exchanges else []
        return any(found) and 2 * sum(found) >= len(found)

    def fresh(self, items: Sequence[T], said: Callable[[T], Sequence[Message]], split: str, unit: str) -> list[T]:
        """Return the items of a split whose dialogues were not seen, and say how many were."""
        dialogues = {id(said(each)): said(each) for each in items}  # The turns of a dialogue share its messages.
        seen = {key for key, messages in dialogues.items() if messages in self}
        kept = [each for each in items if id(said(each)) not in seen]
        if items and not kept:
            raise RejoinderError(f"Every {split} {unit} is also in the training data. Give data.{split} other ones.")
        if left_out := len(items) - len(kept):
            _log.warning("Left out %d of %d %s %ss, which are also in training.", left_out, len(items), split, unit)
        return kept
