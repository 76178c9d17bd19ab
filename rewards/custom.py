"""A reward that the user wrote."""

import math
from collections.abc import Mapping, Set
from itertools import islice
from typing import Any

from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import Groups, episodes_of
from rejoinder.user_code import UserCode


class CustomReward:
    def __init__(self, code: UserCode) -> None:
        self.code, self._function = code, code.instance()

    def __call__(self, groups: Groups) -> list[list[float | None]]:
        """The user's function sees flat lists, with an entry for each step."""
        places = [(episode, step) for episode in episodes_of(groups) for step in episode.steps]
        histories = [episode.task.entries() + episode.said[: step.position] for episode, step in places]
        texts = [step.output.text for _, step in places]
        with self.code.blamed():
            found = self._function(histories, texts, [_fields(episode.task) for episode, _ in places])
            if isinstance(found, Mapping | Set | str | bytes):
                raise TypeError(
                    f"it returned a {type(found).__name__}, and not a list with a number for each candidate"
                )
            values = [None if value is None else float(value) for value in found]
        if len(values) != len(texts):
            raise RejoinderError(f"{self.code.title} gave {len(values)} numbers for {len(texts)} candidates.")
        for value, text in zip(values, texts, strict=True):
            if value is not None and not math.isfinite(value):
                raise RejoinderError(f"{self.code.title} gave {value} for the candidate {text!r}.")
        rest = iter(values)
        return [list(islice(rest, len(episode.steps))) for episode in episodes_of(groups)]


def _fields(turn: Turn) -> dict[str, Any]:
    """The record's own fields, and where the turn has a reply, that message's and its text."""
    if turn.position == len(turn.messages):
        return dict(turn.extra or {})
    return {**(turn.extra or {}), **(turn.messages[turn.position].extra or {}), "response": turn.response}
