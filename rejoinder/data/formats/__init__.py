"""What the records of each format mean, and how a format is recognised."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rejoinder.data.containers import Record, Unreadable
from rejoinder.data.formats import chat, corpora, lines, rows
from rejoinder.data.formats.fields import named
from rejoinder.data.records import Dialogue
from rejoinder.data.settings import FormatName, ReadSettings
from rejoinder.errors import RejoinderError


class Format(NamedTuple):
    parse: Callable[[Any, ReadSettings], Dialogue]
    group: Callable[[Iterable[Record], ReadSettings], Iterator[Record]] = lambda records, _: iter(records)
    """Makes a record of each dialogue."""
    takes: type = dict


FORMATS: dict[FormatName, Format] = {
    "chat": Format(chat.chat),
    "sharegpt": Format(chat.chat),
    "message_rows": Format(lambda dialogue, _: dialogue, rows.by_dialogue, Dialogue),
    "flat": Format(rows.flat),
    "kilt": Format(rows.kilt),
    "woi": Format(corpora.woi),
    "wow": Format(corpora.wow),
    "dusinc": Format(corpora.dusinc),
    "kdconv": Format(corpora.kdconv),
    "dailydialog": Format(lines.dailydialog, lines.filled, str),
    "personachat": Format(lines.personachat, lines.by_number, list),
    "gutenberg": Format(lines.gutenberg, lines.by_blank_line, list),
}
PLAIN_TEXT = ("dailydialog", "personachat", "gutenberg")
_WOW_SPEAKER = re.compile(r"(\d+_)?(wizard|apprentice)", re.IGNORECASE)


def _of_columns(names: Sequence[str], how: ReadSettings) -> FormatName | None:
    found = named(tuple(names), how.columns).keys()
    if "history" in found and found & {"response", "question"}:
        return "flat"
    return "message_rows" if found >= set(rows.MESSAGE_COLUMNS) else None


def lacking(names: Sequence[str], how: ReadSettings) -> str:
    """Say why these fields make no known format."""
    found = named(tuple(names), how.columns).keys()
    nearest = ("history", "response") if found & {"history", "response"} else rows.MESSAGE_COLUMNS
    listed = ", ".join(names[:12])
    if found & set(nearest) and (missing := [meaning for meaning in nearest if meaning not in found]):
        return f"there is no {missing[0]} column among {listed}. Name it with data.columns.{missing[0]}"
    return (
        f"unknown format with the fields {listed}. Name the list of messages, or a table's columns, under data.columns"
    )


def is_header(cells: Sequence[str], how: ReadSettings) -> bool:
    """A column that was asked for by name must be there, or it would pass for one with nothing in it."""
    found = named(tuple(cells), how.columns)
    if not _of_columns(cells, how):
        return len(cells) > 1 and "messages" in found and not found.keys() & {"history", "response", "content"}
    for meaning, given in how.columns:
        if given and meaning not in found:
            raise Unreadable("the header", f"data.columns.{meaning} is {given!r}, and it has only {', '.join(cells)}")
    return True


def of_object(record: dict[str, Any], how: ReadSettings) -> FormatName | None:
    """A corpus is recognised only by what is particular to it. Any other list of messages is a chat log."""

    def entries(key: str) -> list[dict[str, Any]]:
        return [each for each in record[key] if isinstance(each, dict)] if isinstance(record.get(key), list) else []

    if (
        "name" in record
        and entries("messages")
        and all(e.keys() - {"attrs"} == {"message"} for e in entries("messages"))
    ):
        return "kdconv"
    if any(_WOW_SPEAKER.fullmatch(str(each.get("speaker"))) for each in entries("dialog")):
        return "wow"
    if entries("conversation") and (
        "user_topical" in record or any("use_kg_label" in e for e in entries("conversation"))
    ):
        return "dusinc"
    if "input" in record and any(each.keys() & {"answer", "provenance"} for each in entries("output")):
        return "kilt"
    if len(record) == 1 and isinstance(body := next(iter(record.values())), dict) and "dialog_history" in body:
        return "woi"
    return "chat" if chat.message_list(record, how) else _of_columns(list(record), how)


def of_text(head: Sequence[str], suffix: str) -> FormatName | None:
    if lines.END_OF_UTTERANCE in (first := head[0].lower()):
        return "dailydialog"
    if first.startswith("1 ") and ("persona:" in first or "\t" in first):
        return "personachat"
    return "gutenberg" if suffix == ".txt" and "" in head else None


def _as_dict(message: Any) -> Any:
    """LangChain and LlamaIndex keep messages as objects, and LangChain also as (role, text) pairs."""
    if isinstance(message, tuple) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    if isinstance(message, dict) or not hasattr(message, "content"):
        return message
    role = getattr(message, "role", None) or getattr(message, "type", "").replace("AIMessageChunk", "ai")
    calls = [
        call if isinstance(call, dict) else call.model_dump() for call in getattr(message, "tool_calls", None) or ()
    ]
    return {"role": getattr(role, "value", role), "content": message.content, "tool_calls": calls}


def from_messages(messages: Any) -> Dialogue:
    """A list of messages that a program passed in."""
    try:
        listed = [*map(_as_dict, messages)] if isinstance(messages, list | tuple) else messages
        return chat.chat({"messages": listed}, ReadSettings())._replace(id=0)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RejoinderError(f"Bad conversation: {error}.") from None
