"""A user to train with. It always says what it wants, so episodes from one task differ only by what the agent did."""

from typing import Any


def speak(messages: list[dict[str, Any]], record: dict[str, Any]) -> str | None:
    """Say the logged messages in order, whatever the agent answers, until the whole goal has been stated."""
    logged = [each for each in record["messages"] if each["role"] == "user"]
    turn = sum(each["role"] == "user" for each in messages)
    wants = logged[turn - 1]["wants"]
    more_to_say = any(each["asks"] or each["wants"] != wants for each in logged[turn:])
    return logged[turn]["content"] if more_to_say else None
