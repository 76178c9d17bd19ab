"""A reward that the user wrote."""

import math
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

from rejoinder.data.records import Turn, as_entries
from rejoinder.errors import RejoinderError
from rejoinder.user_code import UserCode


class CustomReward:
    def __init__(self, code: UserCode) -> None:
        self.code, self._function = code, code.instance()

    def __call__(self, states: Sequence[Turn], candidates: Sequence[Sequence[str]]) -> list[list[float]]:
        """The user's function sees flat lists, with an entry for each candidate."""
        turns = [turn for turn, group in zip(states, candidates, strict=True) for _ in group]
        texts = [text for group in candidates for text in group]
        histories = [as_entries(turn.context, turn.history()) for turn in turns]
        with self.code.blamed():
            found = self._function(histories, texts, [*map(_fields, turns)])
            if isinstance(found, Mapping | Set | str | bytes):
                raise TypeError(
                    f"it returned a {type(found).__name__}, and not a list with a number for each candidate"
                )
            values = [float(value) for value in found]
        if len(values) != len(texts):
            raise RejoinderError(f"{self.code.title} gave {len(values)} numbers for {len(texts)} candidates.")
        for value, text in zip(values, texts, strict=True):
            if not math.isfinite(value):
                raise RejoinderError(f"{self.code.title} gave {value} for the candidate {text!r}.")
        rest = iter(values)
        return [list(islice(rest, len(group))) for group in candidates]


def _fields(turn: Turn) -> dict[str, Any]:
    """The record's own fields, and where the turn has a reply, that message's and its text."""
    if turn.position == len(turn.messages):
        return dict(turn.extra or {})
    return {**(turn.extra or {}), **(turn.messages[turn.position].extra or {}), "response": turn.response}
