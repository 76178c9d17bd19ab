"""Blind A/B sheets for people (the paper's Table 2), and their votes."""

import csv
import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rejoinder.data.containers import NoHeader, Unreadable, records
from rejoinder.data.files import File, find_files
from rejoinder.data.records import one_line
from rejoinder.data.words import plain
from rejoinder.errors import RejoinderError
from rejoinder.recipes.weasul.verdicts import fleiss_kappa, tally
from rejoinder.runs.files import FORMAT, check_format, read_json, replacing, write_json

KEY = "key.json"
QUESTIONS = {
    "turns": {"better reply": "Single-turn quality", "easier to answer": "Single-turn ease of answering"},
    "conversations": {"better conversation": "Whole conversation"},
}
"""By sheet: each column that a rater fills, and what it measures."""
_ANSWERS = {"1": 1, "2": -1, "tie": 0, "same": 0, "0": 0}
_HINT = " (1, 2 or tie)"


def transcript(messages: Sequence[Mapping[str, str]]) -> str:
    """Return a conversation as text. It begins with a role, so a spreadsheet cannot take it for a formula."""
    return plain("\n".join(f"{message['role']}: {one_line(message['content'])}" for message in messages))


def require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RejoinderError(f"{folder} is not empty, and may hold a key or filled sheets. Choose another --sheets.")


def write_sheets(folder: Path, conversations: Sequence[Mapping[str, Any]], names: Sequence[str]) -> None:
    """Rows and sides are shuffled. Item names carry a hash, so that sheets cannot be read with another key."""
    require_empty(folder)
    stamp = hashlib.sha256(json.dumps(conversations, default=str).encode()).hexdigest()
    rng, key = random.Random(stamp), {}
    with replacing(folder) as draft:
        draft.mkdir()
        for sheet, questions in QUESTIONS.items():
            rows = [["item", "so far", "1", "2", *(question + _HINT for question in questions)]]
            for number, each in enumerate(rng.sample(conversations, len(conversations)), 1):
                item, opening = f"{sheet}-{stamp[:6]}-{number}", each["opening"]
                key[item] = rng.choice([1, -1])
                end = opening + 1 if sheet == "turns" else None
                sides = [transcript(each[side]["messages"][opening:end]) for side in ("first", "second")[:: key[item]]]
                rows.append([item, transcript(each["first"]["messages"][:opening]), *sides, *[""] * len(questions)])
            with (draft / f"{sheet}.csv").open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows(rows)
        write_json(draft / KEY, {"format": FORMAT, "agents": list(names), "first_agent_side": key})


def _rows(file: File) -> Iterator[tuple[str, dict[str, str]]]:
    if file.suffix not in (".csv", ".tsv"):
        raise RejoinderError(f"{file.name} is not a .csv or .tsv file. Save the sheet as CSV.")
    try:
        for place, row in records(file, lambda header: "item" in map(str.lower, header)):
            if isinstance(row, ValueError):
                raise Unreadable(place, str(row))
            yield f"{file.name}, {place}", {name.lower().split(" (")[0]: cell.strip() for name, cell in row.items()}
    except Unreadable as error:
        place, cause = error.args
        cause = "no header has the column `item`" if isinstance(error, NoHeader) else cause
        raise RejoinderError(f"{file.name}, {place}: {cause}.") from None


def _votes(file: File, key: Mapping[str, int]) -> Iterator[tuple[str, str, int]]:
    """The measure, the item, and 1 for the first agent, −1 for the second or 0."""
    seen = set()
    for place, row in _rows(file):
        if (item := row["item"].lower()) not in key:
            raise RejoinderError(f"{place}: the key has no item {item!r}. Is this sheet from another comparison?")
        if item in seen:
            raise RejoinderError(f"{place}: {item} stands twice. Give each rater a file of their own.")
        seen.add(item)
        for question, measure in QUESTIONS[item.split("-")[0]].items():
            if question not in row:
                raise RejoinderError(f"{file.name} has no column `{question}`.")
            if answer := row[question].lower().removesuffix(".0"):
                if answer not in _ANSWERS:
                    raise RejoinderError(f"{place}: `{question}` must be 1, 2 or tie, not {row[question]!r}.")
                yield measure, item, _ANSWERS[answer] * key[item]


def count_votes(folder: Path, sources: Sequence[str]) -> dict[str, Any]:
    """An item goes to the agent that more than half of its raters chose, and is otherwise a tie."""
    if not (path := folder / KEY if folder.is_dir() else folder).is_file():
        raise RejoinderError(f"{path}: no such file.")
    if not isinstance(key := read_json(path), dict) or "first_agent_side" not in key:
        raise RejoinderError(f"{path} is not the {KEY} that `rejoinder compare --sheets` wrote.")
    check_format(key, path)
    counts: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(3, int)))
    for file in {Path(file.path).resolve(): file for source in sources for file in find_files(source)}.values():
        for measure, item, vote in _votes(file, key["first_agent_side"]):
            counts[measure][item][vote] += 1
    if not counts:
        raise RejoinderError("These sheets have no answers.")
    measures = {}
    for measure in (name for questions in QUESTIONS.values() for name in questions.values() if name in counts):
        votes = np.stack(list(counts[measure].values()))
        majority = 2 * votes > votes.sum(1, keepdims=True)
        verdicts = majority[:, 1].astype(int) - majority[:, -1]
        measures[measure] = {**tally(verdicts), "votes": int(votes.sum()), "kappa": fleiss_kappa(votes)}
    return {"agents": key["agents"], "measures": measures}
