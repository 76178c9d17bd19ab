"""The four corpora of the SemiDQG paper, as their authors publish them."""

from typing import Any

from rejoinder.data.formats.fields import ABSENT, ROLES, items, label, text
from rejoinder.data.records import Dialogue, Message
from rejoinder.data.settings import ReadSettings

_NO_PASSAGE = "no_passages_used"


def _addresses(event: dict[str, Any]) -> frozenset[str]:
    return frozenset(page["url"].rstrip("/") for page in (event.get("context") or {}).get("contents") or ())


def woi(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    """A reply with documents and a box ticked gets the earliest query that found just those documents."""
    ((name, body),) = record.items()
    earliest: dict[frozenset[str], str] = {}
    messages, query = [], None
    for event in items(body["dialog_history"], '"dialog_history"'):
        action = event["action"]
        if action == "Wizard => SearchAgent":
            query = event["text"]
        elif action == "SearchAgent => Wizard":
            earliest.setdefault(_addresses(event), query or ABSENT)
        elif action == "Apprentice => Wizard":
            messages.append(Message("user", text(event["text"], '"text"')))
        elif action == "Wizard => Apprentice":
            pages = _addresses(event)
            if pages and any(map(any, event["context"].get("selected_contents") or ())):
                found = earliest.get(pages)
            else:
                found = None if query else ABSENT  # A search that came to nothing is no sign that none was needed.
            messages.append(Message("assistant", text(event["text"], '"text"'), label(found, how)))
            query = None
        else:
            raise ValueError(f"unknown action {action!r}")
    return Dialogue(name, text(body.get("apprentice_persona") or "", '"apprentice_persona"'), tuple(messages))


def _checked_title(turn: dict[str, Any]) -> str:
    for key, title in (turn.get("checked_passage") or {}).items():
        if key != _NO_PASSAGE:
            return title
    for key in turn.get("checked_sentence") or {}:
        if key != _NO_PASSAGE:
            return " ".join(key.split("_")[1:-1])  # As in "self_Science_fiction_film_1".
    return ABSENT


def wow(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    """Parse a Wizard of Wikipedia dialogue. `chosen_topic` is not given as context, because it is usually the label."""
    messages = []
    for turn in items(record["dialog"], '"dialog"'):
        said = text(turn["text"], '"text"')
        wizard = "wizard" in turn["speaker"].lower()
        messages.append(
            Message("assistant", said, label(_checked_title(turn), how)) if wizard else Message("user", said)
        )
    return Dialogue(None, "", tuple(messages))


def _joined(value: Any) -> str:
    return "".join(text(value, "a DuSinc text").split())


def dusinc(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    messages = []
    for turn in items(record["conversation"], '"conversation"'):
        said = _joined(turn.get("utterance", ""))
        if turn["role"] == "bot":
            searched = str(turn.get("use_kg_label")).lower() == "true"
            messages.append(Message("assistant", said, label(_joined(turn["use_query"]) if searched else ABSENT, how)))
        elif turn["role"] == "user":
            messages.append(Message("user", said))
        else:
            raise ValueError(f"the role {turn['role']!r} is neither user nor bot")
    context = [*(record.get("user_topical") or ()), record.get("user_location") or ""]
    return Dialogue(None, "，".join(filter(None, map(_joined, context))), tuple(messages))


def kdconv(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    messages = []
    for at, turn in enumerate(items(record["messages"], '"messages"')):
        queries = [fact["name"] + fact["attrname"] for fact in turn.get("attrs") or ()]
        messages.append(Message(ROLES[at % 2], text(turn["message"], '"message"'), label(queries or ABSENT, how)))
    return Dialogue(None, "", tuple(messages), "both")
