"""One line of each format, as a dialogue. A `ValueError` says what is wrong with the line."""

import json
from collections.abc import Callable
from typing import Any

from rejoinder.data.records import Dialogue, Message, Queries, Role
from rejoinder.errors import RejoinderError

Parser = Callable[[str, int], Dialogue]

_END_OF_UTTERANCE = "__eou__"
_ROLES: tuple[Role, Role] = ("user", "assistant")


def recognise(line: str) -> Parser:
    """The parser for a file that opens with this line."""
    if line.startswith("{"):
        record = _json_object(line)
        if "messages" in record:
            return parse_chat
        if "input" in record:
            return parse_kilt
    elif _END_OF_UTTERANCE in line:
        return parse_dailydialog
    raise ValueError(
        'unknown format. Expected JSON lines with "messages" (chat) or "input" (KILT), or lines with __eou__ '
        "(DailyDialog)"
    )


def parse_chat(line: str, number: int) -> Dialogue:
    return _chat(_json_object(line).get("messages"), number)


def from_messages(messages: Any) -> Dialogue:
    """A list of messages that a program passed in."""
    try:
        return _chat(messages, 0)
    except ValueError as error:
        raise RejoinderError(f"Bad conversation: {error}.") from None


def _chat(entries: Any, number: int) -> Dialogue:
    if not isinstance(entries, list | tuple):
        raise ValueError('"messages" must be a list')
    context, messages = [], []
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise ValueError(f'message {index + 1} must be an object with "role" and "content"')
        role = _text(entry.get("role"), f'"role" of message {index + 1}').lower()
        content = _text(entry.get("content"), f'"content" of message {index + 1}')
        queries = _queries(entry.get("query"))
        if queries and role != "assistant":
            raise ValueError(f'message {index + 1} has a "query", which belongs on the assistant\'s reply')
        if role in _ROLES:
            messages.append(Message(role, content, queries))
        elif role == "system" and not messages:
            context.append(content)
        else:
            raise ValueError(f"message {index + 1} has the role {role!r}: expected user, assistant or a leading system")
    return Dialogue(number, " ".join(context), tuple(messages))


def parse_kilt(line: str, number: int) -> Dialogue:
    record = _json_object(line)
    try:
        output = record["output"][0]
        answer = _text(output["answer"], "output[0].answer")
        title = output["provenance"][0]["title"] if output.get("provenance") else None
    except (KeyError, IndexError, TypeError):
        raise ValueError("a KILT row needs output[0].answer, and a title in each provenance") from None
    _text(record.get("input"), '"input"')
    history = [text for part in record["input"].split("\n") if (text := _text(part, '"input"'))]
    # Roles are counted back from the response.
    messages = [Message(_ROLES[(len(history) - 1 - index) % 2], text) for index, text in enumerate(history)]
    messages.append(Message("assistant", answer, _queries(title)))
    name = str(record["id"]).rsplit("_", 1)[0] if "id" in record else number
    return Dialogue(name, "", tuple(messages), single_turn=True)


def parse_dailydialog(line: str, number: int) -> Dialogue:
    if not line.endswith(_END_OF_UTTERANCE):
        raise ValueError("every utterance must be followed by __eou__")
    # The corpus spells the same contraction both as "I'm" and as "I ’ m".
    texts = line.replace(" ’ ", "'").split(_END_OF_UTTERANCE)[:-1]
    messages = (Message(_ROLES[index % 2], " ".join(text.split())) for index, text in enumerate(texts))
    return Dialogue(number, "", tuple(messages))


def _json_object(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}, column {error.colno}). Expected one object a line") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("expected a JSON object")
    return record


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string")
    value.encode()  # A lone surrogate escape is valid JSON but not text: fail here, where the line is known.
    return " ".join(value.split())


def _queries(value: Any) -> Queries | None:
    if value is None:
        return None
    return tuple(text for query in (value if isinstance(value, list) else [value]) if (text := _text(query, "a query")))
