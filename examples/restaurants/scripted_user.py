"""A user that training never meets. It says the record's own words, so it measures every agent alike."""

import json
from itertools import pairwise
from typing import Any

_WORDS = {"phone": "phone number", "pricerange": "price range", "food": "type of food"}


def speak(messages: list[dict[str, Any]], record: dict[str, Any]) -> str | None:
    """Say the logged messages that change what is wanted or ask for something, and then press once for the rest."""
    logged = [each for each in record["messages"] if each["role"] == "user"]
    script = logged[:1] + [now for before, now in pairwise(logged) if now["asks"] or now["wants"] != before["wants"]]
    turn = sum(each["role"] == "user" for each in messages)
    if turn != len(script):
        return script[turn]["content"] if turn < len(script) else None
    heard = " ".join(each["content"] for each in messages if each["role"] == "assistant").lower()
    found = [json.loads(each["content"]).get("restaurants", []) for each in messages if each["role"] == "tool"]
    named = [each for result in found for each in result if each["name"].lower() in heard]
    missing = [field for field in record["asks"] if not any(each.get(field, "").lower() in heard for each in named)]
    asked = [_WORDS.get(field, field) for field in ["name"] * (not named) + missing]
    return f"What is the restaurant's {' and '.join(asked)}?" if asked else None
