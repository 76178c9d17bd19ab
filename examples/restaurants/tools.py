"""The restaurant database, as a tool."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def read_restaurants(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def matching(restaurants: list[dict[str, str]], wants: dict[str, Any]) -> list[dict[str, str]]:
    asked = {field: value.lower() for field, value in wants.items() if value}
    return [each for each in restaurants if all(each.get(field, "").lower() == asked[field] for field in asked)]


class Restaurants:
    def __init__(self, path: Path) -> None:
        self._all = read_restaurants(path)

    def find_restaurants(self, area: str = "", food: str = "", pricerange: str = "") -> dict[str, Any]:
        """Search the restaurants.

        Args:
            area: The part of town.
            food: The kind of food.
            pricerange: cheap, moderate or expensive.
        """
        found = matching(self._all, {"area": area, "food": food, "pricerange": pricerange})
        return {"matches": len(found), "restaurants": found[:2]}
