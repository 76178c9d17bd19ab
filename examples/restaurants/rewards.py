"""Whether the user got what they came for, and without a recital of the database."""

import re
from pathlib import Path
from typing import Any

from tools import matching, read_restaurants

MOST_NAMED = 6
WORDS_IN_A_REPLY = 20
_PHONE = re.compile(r"\d(?:[ -]?\d){6,}")
_POSTCODE = re.compile(r"\b(?:c\W{0,2}b|p\W{0,2}e)\W{0,2}\d(?:\W{0,2}\d){0,2}\W{0,2}[a-z]\W{0,2}[a-z]\b")


def _plain(text: str) -> str:
    """Keep only letters and digits, so that "C.B 2, 1 A.B" and "CB2 1AB" are the same."""
    return re.sub(r"[\W_]", "", text.lower())


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"[^\W_]+", text.lower().replace("'", ""))) + " "


def _replies(messages: list[dict[str, Any]]) -> list[str]:
    return [each["content"] for each in messages if each["role"] == "assistant" and each["content"]]


class Success:
    def __init__(self, path: Path) -> None:
        self.restaurants = read_restaurants(path)

    def fault(self, messages: list[dict[str, Any]], record: dict[str, Any]) -> str | None:
        said = "\n".join(_replies(messages)).lower()
        named = [each for each in self.restaurants if _words(each["name"]) in _words(said)]
        if not (fitting := matching(named, record["wants"])):
            return "named no fitting restaurant"
        # The database has gaps, and what it lacks cannot be given.
        if not any(all(_plain(each.get(field, "")) in _plain(said) for field in record["asks"]) for each in fitting):
            return "did not give what was asked"
        known = {_plain(each.get(field, "")) for each in named for field in ("phone", "postcode")}
        if any(_plain(stated) not in known for stated in [*_PHONE.findall(said), *_POSTCODE.findall(said)]):
            return "gave a wrong phone number or postcode"
        return "named too many" if len({each["name"] for each in named}) > MOST_NAMED else None

    def __call__(self, messages: list[dict[str, Any]], record: dict[str, Any]) -> float | None:
        """A goal that no restaurant meets is left out."""
        return float(not self.fault(messages, record)) if matching(self.restaurants, record["wants"]) else None


def brevity(messages: list[dict[str, Any]], record: dict[str, Any]) -> float:
    """Return 0, or less by the share by which the average reply is too long."""
    lengths = [len(reply.split()) for reply in _replies(messages)]
    return min(0.0, 1 - sum(lengths) / max(1, len(lengths)) / WORDS_IN_A_REPLY)
