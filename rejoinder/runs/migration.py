"""Opening what earlier releases stored. This is the only place that knows how their formats differ from today's."""

from collections.abc import Mapping
from typing import Any, TypeVar

from rejoinder.settings import Settings, flatten, nest, validate

S = TypeVar("S", bound=Settings)

_FORMAT_1: dict[str, dict[str, Any]] = {
    "semidqg": {"input.message_tokens": None, "input.ends_with": "eos", "data.drop_leaks": False},
    "weasul": {"data.drop_leaks": False},
}
"""For settings that format 1 may lack, the values that behave as it did. Any other that it lacks is at its default."""


def _implied(recipe: str, version: int) -> dict[str, Any]:
    return _FORMAT_1.get(recipe, {}) if version == 1 else {}


def run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's or a sweep's record, with the format that it began in."""
    return {"first_format": stored["format"], **stored}


def stored_settings(kind: type[Settings], record: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the settings of a stored run or sweep, as dotted keys."""
    stored = flatten(record["settings"])
    return flatten(kind().model_dump(mode="json")) | _implied(stored["recipe"], record["format"]) | stored


def settings_for(given: S, record: Mapping[str, Any]) -> S:
    """Return the settings to resume with. A file that format 1 wrote cannot name the settings that came later."""
    kind, flat = type(given), flatten(given.model_dump())
    defaults, stored = flatten(kind().model_dump()), stored_settings(kind, record)
    later = _implied(flat["recipe"], record["first_format"])
    return validate(kind, flat | {key: stored[key] for key in later if flat[key] == defaults[key]})


def export_details(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of an exported model, as today's format has it."""
    if stored["format"] > 1:
        return dict(stored)
    details = nest(_implied(stored["recipe"], 1) | {"input.abstain_from": 1} | flatten(stored))
    return details | ({"user": stored["agent"]} if "agent" in stored and "user" not in stored else {})
