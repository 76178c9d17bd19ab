"""A small task for an assistant: tell a customer on which day their parcel comes."""

import re
from typing import Any

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


def track(order: int) -> dict[str, str]:
    """Look up a parcel.

    Args:
        order: The order number.
    """
    return {"status": "shipped", "arrives": DAYS[order * order % 97 % len(DAYS)]}


def customer(messages: list[dict[str, Any]], record: dict[str, Any]) -> str | None:
    """Give the order number if it has not been said yet, and otherwise leave."""
    said = " ".join(each["content"] for each in messages if each["role"] == "user")
    return None if str(record["order"]) in said else f"It is {record['order']}."


def right_day(messages: list[dict[str, Any]], record: dict[str, Any]) -> float:
    """Return 1 if the assistant named the day of delivery and no other."""
    said = " ".join(each["content"] for each in messages if each["role"] == "assistant")
    return float(set(re.findall("|".join(DAYS), said)) == {track(record["order"])["arrives"]})
