"""Files with a row for each message, or for each turn."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from rejoinder.data.containers import Record
from rejoinder.data.formats.chat import Transcript
from rejoinder.data.formats.fields import ABSENT, alternating, extra, label, named, text, unpacked
from rejoinder.data.records import Dialogue, Message
from rejoinder.data.settings import ReadSettings

MESSAGE_COLUMNS = ("id", "role", "content")
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]\d\d")


def _cells(row: dict[str, Any], how: ReadSettings, needed: Iterable[str], optional: Iterable[str]) -> dict[str, Any]:
    """Return a row's cells by their meaning, with the others under `extra`."""
    found = named(tuple(row), how.columns)
    if missing := set(needed) - found.keys():
        raise ValueError(f"the row has no {min(missing)}. See data.columns.{min(missing)}")
    names = {meaning: found[meaning][0] for meaning in (*needed, *optional) if meaning in found}
    cells = {meaning: row[name] for meaning, name in names.items()}
    return cells | {"query": unpacked(cells.get("query", ABSENT)), "extra": extra(row, names.values())}


def _name(value: Any) -> str:
    if not (name := "" if value is None else str(value).strip()):
        raise ValueError("the row does not say which dialogue it belongs to")
    return name


def by_dialogue(rows: Iterable[Record], how: ReadSettings) -> Iterator[Record]:
    """Logs interleave their dialogues, so none is whole until the file ends."""
    groups: dict[str, list[Record]] = {}
    for place, row in rows:
        try:
            if not isinstance(row, dict):
                raise row if isinstance(row, ValueError) else ValueError("expected a JSON object")
            name = _name(row.get(named(tuple(row), how.columns).get("id", [""])[0]))
            groups.setdefault(name, []).append(Record(place, row))
        except ValueError as error:
            yield Record(place, error)
    day_first = _date_orders((row for group in groups.values() for _, row in group), how)
    for name, group in groups.items():
        yield _transcribe(name, group, how, day_first)


def _date_orders(rows: Iterable[dict[str, Any]], how: ReadSettings) -> list[bool]:
    """Return the values of "the day comes first" that the file's dates allow. If they conflict, both are tried."""
    times = (row[name] for row in rows for name in named(tuple(row), how.columns).get("order", [])[:1])
    dates = [match.groups() for time in times if (match := _DAY_AND_MONTH.match(str(time)))]
    possible = [first for first in (False, True) if all(int(date[first]) <= 12 for date in dates)]
    return (possible or [False, True]) if dates else [False]


def _order(value: Any, day_first: bool) -> float:
    with suppress(ValueError, TypeError):
        return float(value)
    with suppress(ValueError):
        return datetime.fromisoformat(str(value).strip()).timestamp()
    from dateutil.parser import parse

    try:
        return parse(str(value), dayfirst=day_first and bool(_DAY_AND_MONTH.match(str(value)))).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{value!r} is neither a number nor a time. See data.columns.order") from None


def _transcribe(name: str, group: list[Record], how: ReadSettings, day_first: list[bool]) -> Record:
    transcript, rows = Transcript(how), []
    needed = ["role", *["order"] * bool(how.columns.order)]
    try:
        for place, row in group:
            cells = _cells(row, how, needed, ("id", "order", "content", "query"))
            rows.append(([_order(cells.get("order", 0), first) for first in day_first], place, cells))
        ordered = sorted(rows, key=lambda each: each[0][0])
        if ordered != sorted(rows, key=lambda each: each[0][-1]):
            raise ValueError(
                f"the order of dialogue {name} depends on whether the day or the month comes first in "
                f"{cells['order']!r}. Write the dates as YYYY-MM-DD"
            )
        for _, place, cells in ordered:  # noqa: B007
            said = {"role": cells["role"], "content": cells.get("content"), "query": cells["query"]}
            transcript.add((cells["extra"] or {}) | said, "the row")
        return Record(group[0].place, transcript.dialogue()._replace(id=name))
    except ValueError as error:
        return Record(place, error)


def _turn(history: Any, response: Message, question: str = "") -> Dialogue:
    """Roles are counted back from the response."""
    history = unpacked(history)
    lines = history.split("\n") if isinstance(history, str) else history
    if not isinstance(lines, list):
        raise ValueError("the history must be a string, or a list of them")
    texts = [said for line in lines if (said := text(line, "the history"))]
    texts += [question] * (bool(question) and texts[-1:] != [question])
    return Dialogue(None, "", (*alternating(texts, first=len(texts) + 1), response), "last")


def flat(row: dict[str, Any], how: ReadSettings) -> Dialogue:
    optional = ("id", "order", "question", "response", "query")
    cells = _cells(row, how, ["history"], optional)
    if not cells.keys() & {"question", "response"}:
        raise ValueError("the row has no response. See data.columns.response")
    response = Message("assistant", text(cells.get("response", ""), "the response"), label(cells["query"], how))
    dialogue = _turn(cells["history"], response, text(cells.get("question") or "", "the question"))
    return dialogue._replace(id=_name(cells["id"]) if "id" in cells else None, extra=cells["extra"])


def kilt(record: dict[str, Any], how: ReadSettings) -> Dialogue:
    try:
        output = record["output"][0]
        answer = text(output["answer"], "output[0].answer")
        title = output["provenance"][0]["title"] if output.get("provenance") else ABSENT
    except (KeyError, IndexError, TypeError):
        raise ValueError("a KILT row needs output[0].answer, and a title in each provenance") from None
    dialogue = _turn(record.get("input"), Message("assistant", answer, label(title, how)))
    return dialogue._replace(id=str(record["id"]).rsplit("_", 1)[0] if "id" in record else None)
