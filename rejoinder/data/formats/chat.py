"""Chat logs: a record for each dialogue, with a list of messages."""

import json
from collections.abc import Iterator
from typing import Any, get_args

from rejoinder.data.formats.fields import ABSENT, extra, items, label, named, plain_name, unpacked
from rejoinder.data.formats.messages import read_message
from rejoinder.data.records import Dialogue, Entry, Message, Targets
from rejoinder.data.settings import ReadSettings

SYSTEM_SPEAKS = (
    '"system" answers the user, and no assistant does. If it is the assistant, set data.assistant_roles=[system]'
)
_ENDINGS = ("chosen", "completion")
"""The fields in which preference data keeps the reply to learn from."""


def _searches(calls: list[Entry], how: ReadSettings) -> Iterator[str]:
    for call in (each["function"] for each in calls):
        if call["name"] in how.search_tools:
            arguments = call["arguments"]
            try:
                query = (json.loads(arguments) if isinstance(arguments, str) else arguments)[how.search_argument]
            except (ValueError, LookupError, TypeError, RecursionError):
                raise ValueError(
                    f"a call of {call['name']} has no argument {how.search_argument!r}. See data.search_argument"
                ) from None
            yield from query if isinstance(query, list) else [query]


class Transcript:
    """Builds a dialogue a message at a time.

    Whatever the assistant does on the way to a reply (what it says with a tool call, the call, and the result) belongs
    to that reply. So none of it is in the history from which that reply's query is predicted.
    """

    def __init__(self, how: ReadSettings, both_search: bool = False) -> None:
        self.how, self.both_search = how, both_search
        self.context: list[str] = []
        self.messages: list[Message] = []
        self._before: list[Entry] = []
        self._labels: list[Any] = []
        """The `query` of each of the assistant's messages since it last replied."""
        self._learned = True

    def add(self, message: dict[str, Any], name: str) -> None:
        for entry in read_message(message, name, self.how):
            role, query = entry["role"], entry.pop("query", ABSENT)
            if role == "assistant":
                self._labels.append(query)
                self._learned = entry.get("weight") not in (0, "0", "0.0")
                if not self._learned:
                    del entry["weight"]
                if "tool_calls" in entry:
                    self._before.append(entry)
                else:
                    self._reply(entry)
            elif query and role != "tool" and not self.both_search:
                raise ValueError(f'{name} has a "query", which belongs on the assistant\'s reply')
            elif role == "system" and not (self.messages or self._before):
                self.context.append(entry["content"])
            elif role == "user":
                self._reply({"content": ""})
                self._say(entry, label(query, self.how) if self.both_search else None)
            else:
                self._before.append(entry)

    def _say(self, entry: Entry, queries: tuple[str, ...] | None, learned: bool = True) -> None:
        own = {key: value for key, value in entry.items() if key not in ("role", "content")}
        self.messages.append(
            Message(entry["role"], entry["content"], queries, tuple(self._before), own or None, learned)
        )
        self._before = []

    def _reply(self, entry: Entry) -> None:
        if not self._labels:
            return
        given = next(filter(None, self._labels), self._labels[-1])
        searched = [query for each in self._before for query in _searches(each.get("tool_calls", []), self.how)]
        queries = label(searched if searched and given in (None, ABSENT) else given, self.how)
        self._say(entry | {"role": "assistant"}, queries, self._learned)
        self._labels = []

    def dialogue(self) -> Dialogue:
        self._reply({"content": ""})
        found = Dialogue(None, "\n".join(filter(None, self.context)), tuple(self.messages), after=tuple(self._before))
        if system_replies(found) > 1:
            raise ValueError(SYSTEM_SPEAKS)
        return found


def system_replies(dialogue: Dialogue) -> int:
    """Count the places where a system message follows the user, in a dialogue that has no assistant."""
    if any(message.role == "assistant" for message in dialogue.messages):
        return 0
    gaps = [dialogue.after, *(message.before for message in dialogue.messages)]
    return sum(any(entry["role"] == "system" for entry in gap) for gap in gaps)


def message_list(record: dict[str, Any], how: ReadSettings) -> str | None:
    """Return the name of the record's list of messages, if it has one."""
    endings = [key for key in record if key.lower() in _ENDINGS]
    for key in (*named(tuple(record), how.columns).get("messages", ()), *endings):
        listed = unpacked(record[key])
        if isinstance(listed, list | tuple) and (isinstance(listed[0], dict) if listed else key.lower() == "messages"):
            return key
    return next((key for key in record if key.lower() == "prompt"), None) if endings else None


def _as_messages(value: Any, role: str, name: str) -> list[dict[str, Any]]:
    value = unpacked(value)
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    return items([value] if isinstance(value, dict) else value, f'"{name}"')


def chat(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    if not (key := message_list(record, how)):
        raise ValueError(f'"{how.columns.messages or "messages"}" must be a list of messages')
    messages, fields = _as_messages(record[key], "user", key), {plain_name(name): name for name in record}
    used = [key, fields.get("system", "system")]
    # A prompt or a history awaits a reply, which another field holds. Beside "messages", a response is the user's own.
    replies = named(tuple(record), how.columns).get("response", []) * (key.lower() not in ("messages", "conversations"))
    for ending in [
        name for name in (*(fields.get(each, each) for each in _ENDINGS), *replies) if name != key and record.get(name)
    ][:1]:
        more = _as_messages(record[ending], "assistant", ending)
        whole = more[: len(messages)] == messages or (len(more) > 1 and isinstance(record[key], str))
        messages = more if whole else messages + more
        used.append(ending)
    # `data convert` adds `targets` for the formats whose targets are not just the assistant's turns.
    targets = record["targets"] if record.get("targets", "") in get_args(Targets) else None
    transcript = Transcript(how, both_search=targets == "both")
    if system := record.get(used[1]):
        transcript.add({"role": "developer", "content": system}, '"system"')
    for number, message in enumerate(messages, 1):
        transcript.add(message, f"message {number}")
    dialogue = transcript.dialogue()._replace(extra=extra(record, used + ["id", "targets"] * bool(targets)))
    if (verdict := record.get(fields.get("label", "label"))) is False or str(verdict).lower() == "false":
        dialogue = dialogue._replace(messages=tuple(m._replace(learned=m.role == "user") for m in dialogue.messages))
    return dialogue._replace(id=record.get("id"), targets=targets) if targets else dialogue


def as_chat(dialogue: Dialogue) -> dict[str, Any]:
    """Return the record that `chat` reads back as this dialogue."""
    entries: list[Entry] = [{"role": "system", "content": dialogue.context}] * bool(dialogue.context)
    for message in dialogue.messages:
        marks: dict[str, Any] = {} if message.learned else {"weight": 0}
        if message.queries is not None:
            marks["query"] = message.queries[0] if len(message.queries) == 1 else list(message.queries)
        own = message.entries()
        last = max(at for at, entry in enumerate(own) if entry["role"] == message.role)
        entries += [*own[:last], own[last] | marks, *own[last + 1 :]]
    is_named = isinstance(dialogue.id, str) or dialogue.targets != "assistant"
    return {
        **(dialogue.extra or {}),
        **({"id": dialogue.id, "targets": dialogue.targets} if is_named else {}),
        "messages": [*entries, *dialogue.after],
    }
