"""The values inside a record. A `ValueError` says what is wrong with one."""

import json
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rejoinder.data.containers import TOO_DEEP
from rejoinder.data.records import Extra, Message, Queries, Role, one_line
from rejoinder.data.settings import Columns, ReadSettings

DEEPEST = 64
ABSENT = ""
ROLES: tuple[Role, Role] = ("user", "assistant")
_USUAL_NAMES = {
    "messages": "messages conversations conversation dialog dialogue turns utterances chat chat_history history prompt",
    "id": "dialogue_id conversation_id dialog_id session_id thread_id chat_id conversation_no",
    "order": "turn position",
    "role": "role speaker sender from author type",
    "content": "content text message utterance value body parts",
    "history": "dialogue history",
    "question": "question",
    "response": "response reply answer",
    "query": "query search_query rewrite",
}


def plain_name(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


@lru_cache(256)
def named(names: tuple[str, ...], columns: Columns) -> dict[str, list[str]]:
    """For each meaning that some of these fields may have, return those fields, the likeliest first."""
    present, found = {plain_name(name): name for name in names}, {}
    for meaning, usual in _USUAL_NAMES.items():
        if meaning == "history" and "rewrite" in present:  # Elsewhere a context is a document, not a history.
            usual += " context"
        wanted = [plain_name(given)] if (given := getattr(columns, meaning)) else usual.split()
        if matches := [present[name] for name in wanted if name in present]:
            found[meaning] = matches
    return found


def unpacked(cell: Any) -> Any:
    """A table holds a list as JSON text. Return that list, or else the cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            if all(isinstance(each, str | dict) for each in json.loads(cell)):
                return json.loads(cell)
    return cell


def text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string")
    value.encode()  # A lone surrogate escape is valid JSON but not text: fail here, where the line is known.
    lines = value.replace("\r\n", "\n").rstrip().lstrip("\n")
    return lines if "\n" in lines else lines.lstrip()  # A block of code keeps its first line's indentation.


def items(value: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{name} must be a list")
    for number, entry in enumerate(value, 1):
        if not isinstance(entry, dict):
            raise ValueError(f"item {number} of {name} must be an object")
    return list(value)


def label(value: Any, how: ReadSettings) -> Queries | None:
    """Return a turn's queries. `[]` is no search, and null is unlabelled. A blank query is an absent one."""
    if value is None or value == []:
        return value if value is None else ()
    found = (one_line(text(query, "a query")) for query in (value if isinstance(value, list) else [value]))
    return tuple(dict.fromkeys(filter(None, found))) or (() if how.absent_query == "no_search" else None)


def extra(record: Mapping[str, Any], known: Container[str]) -> Extra | None:
    """The fields that are the user's own, which their rewards are given."""
    fields = {key: value for key, value in record.items() if key not in known}
    level: list[Any] = [fields]
    for _ in range(DEEPEST):
        inside = (inner for each in level for inner in (each.values() if isinstance(each, dict) else each))
        if not (level := [inner for inner in inside if isinstance(inner, dict | list)]):
            return fields or None
    raise ValueError(f"{TOO_DEEP}: the limit is {DEEPEST} levels")


def alternating(texts: list[str], first: int = 0) -> list[Message]:
    return [Message(ROLES[(first + at) % 2], each) for at, each in enumerate(texts)]
