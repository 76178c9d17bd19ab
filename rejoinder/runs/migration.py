"""Opening what earlier releases stored. This is the only place that knows how their formats differ from today's."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from rejoinder.settings import Settings, flatten, nest, validate

S = TypeVar("S", bound=Settings)

_FORMAT_1: dict[str, dict[str, Any]] = {
    "semidqg": {
        "input.message_tokens": None,
        "input.ends_with": "eos",
        "data.drop_leaks": False,
        "pseudo_label.select": "similarity",
    },
    "weasul": {"data.drop_leaks": False, "agent.user_prompt": None},
}
"""For settings that format 1 may lack, the values that behave as it did. Any other that it lacks is at its default."""
_ANY_FORMAT: dict[str, dict[str, Any]] = {"weasul": {"self_play.common_words": []}}
"""The same, for settings that format 2 may lack as well."""

_HEADLINES = {
    "semidqg": ["f1", "bleu1", "bleu2", "rougeL", "ra_f1", "recall1", "recall3", "abstain_precision", "abstain_recall"],
    "weasul": ["perplexity", "reward", "bleu4", "distinct1", "distinct2"],
}
_HEAD_MOMENTUM = re.compile(r"adam/.*\.(lm_head|embed_out)\.weight/momentum")


def _implied(recipe: str, version: int) -> dict[str, Any]:
    return _ANY_FORMAT.get(recipe, {}) | (_FORMAT_1.get(recipe, {}) if version == 1 else {})


def run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's or a sweep's record, with the format that it began in."""
    return {"first_format": stored["format"], **stored}


def stored_settings(kind: type[Settings], record: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the settings of a stored run or sweep, as dotted keys."""
    stored = flatten(record["settings"])
    return flatten(kind().model_dump(mode="json")) | _implied(stored["recipe"], record["format"]) | stored


def shown_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's settings for its report, which must open without the recipe's code."""
    stored = flatten(record["settings"])
    return nest(_implied(stored["recipe"], record["format"]) | stored)


def settings_for(given: S, record: Mapping[str, Any]) -> S:
    """Return the settings to resume with. A file that format 1 wrote cannot name the settings that came later."""
    kind, flat = type(given), flatten(given.model_dump())
    defaults, stored = flatten(kind().model_dump()), stored_settings(kind, record)
    later = _implied(flat["recipe"], record["first_format"])
    return validate(
        kind, flat | {key: stored[key] for key in later if flat[key] == defaults[key] and stored[key] == later[key]}
    )


def export_details(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of an exported model, as today's format has it."""
    if stored["format"] > 1:
        return dict(stored)
    details = nest(_implied(stored["recipe"], 1) | {"input.abstain_from": 1} | flatten(stored))
    if "agent" in stored:
        details["user"] = details.get("user", details["agent"]) | {"user_prompt": None}
    return details


def summary(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's summary. Format 1 did not say which of its figures are shown first."""
    return {"headlines": _HEADLINES.get(stored["recipe"], []), **stored}


def learner_state(arrays: Mapping[str, Any], notes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's weights and moments. In format 1 Muon took an untied output head, which Adam now has."""
    return {name: array for name, array in arrays.items() if notes["format"] > 1 or not _HEAD_MOMENTUM.fullmatch(name)}


def rollout_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a table of rollouts. Format 1 had a row for each candidate query, or for each reply, spoken or not."""
    if "query" in rows[0]:
        return [
            r | {"group": (r["dialogue"], r["turn"]), "episode": at, "output": r["query"]} for at, r in enumerate(rows)
        ]
    if "reply" in rows[0]:
        return [
            row | {"group": row["conversation"], "episode": 0, "output": row["reply"]} for row in rows if row["spoken"]
        ]
    return rows


def corpus_arrays(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the vectors of an embedded corpus. Format 1 may have stored its text and its speakers beside them."""
    return {name: stored[name] for name in ("vectors", "garbled", "garbled_from", "dull") if name in stored}
