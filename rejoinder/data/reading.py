"""Files as streams of dialogues and turns."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from rejoinder.data import formats
from rejoinder.data.containers import NOT_UTF8, NoHeader, Record, Unreadable, records
from rejoinder.data.files import File, find_files
from rejoinder.data.formats.chat import SYSTEM_SPEAKS, system_replies
from rejoinder.data.formats.fields import plain_name
from rejoinder.data.records import Dialogue, Turn
from rejoinder.data.settings import FormatName, ReadSettings
from rejoinder.errors import RejoinderError

T = TypeVar("T")

USUAL = ReadSettings()
_LINES_TO_RECOGNISE = 1000
_log = logging.getLogger(__name__)


def _each(file: File, found: Iterable[Record], parse: Callable[[Any], T]) -> Iterator[T | RejoinderError]:
    """Yield what each record parses to, or the error that says what is wrong with it."""
    try:
        for place, value in found:
            try:
                if isinstance(value, ValueError):
                    raise value
                parsed = parse(value)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                yield RejoinderError(f"{file.name}, {place}: {_cause(error)}.")
            else:
                yield parsed
    except Unreadable as error:
        raise RejoinderError("{}, {}: {}.".format(file.name, *error.args)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return NOT_UTF8
    if isinstance(error, KeyError):
        return f'"{error.args[0]}" is missing'
    return str(error) if isinstance(error, ValueError) else f"a field has the wrong type ({error})"


def parse_records(source: str, parse: Callable[[Any], T], columns: Collection[str]) -> Iterator[T]:
    """Parse a file of other things than dialogues. A table's header is its first row that has one of these columns."""
    for file in find_files(source):
        for parsed in _each(file, records(file, lambda cells: any(plain_name(c) in columns for c in cells)), parse):
            if isinstance(parsed, RejoinderError):
                raise parsed
            yield parsed


def _recognised(file: File, found: Iterator[Record], how: ReadSettings) -> Iterator[FormatName | Record]:
    """Yield the bad records that come first, then the format, and then the records that it took to tell.

    An object tells at once, so that a pipe is not kept waiting.
    """
    text: list[Record] = []
    for record in found:
        name, (place, value) = None, record
        if isinstance(value, str) or text:
            text.append(record)
            name = formats.of_text([each.value for each in text if isinstance(each.value, str)], file.suffix)
        elif isinstance(value, dict) and not (name := formats.of_object(value, how)):
            yield Record(place, ValueError(formats.lacking(list(value), how)))
        elif not name:
            yield Record(place, value if isinstance(value, ValueError) else ValueError("expected a JSON object"))
        if name:
            yield from (name, *(text or [record]))
            return
        if len(text) == _LINES_TO_RECOGNISE:
            break
    if text:
        raise Unreadable(text[0].place, "unknown format: it is neither JSON nor a corpus's text. See data.format")


def _dialogue_records(file: File, how: ReadSettings, live: bool) -> Iterator[Record]:
    """Yield a file's records. Each value is a format with what it parses, or the cause why it has none."""
    found = records(file, partial(formats.is_header, how=how), how.format in formats.PLAIN_TEXT, live)
    head: Iterator[Any] = iter([how.format]) if how.format else _recognised(file, found, how)
    try:
        while isinstance(name := next(head, None), Record):
            yield name
        if not name:
            return
        form = formats.FORMATS[name]
        for place, value in form.group(chain(head, found), how):
            if not isinstance(value, form.takes | ValueError):
                value = ValueError("expected a JSON object" if form.takes is dict else f"this is not {name}")
            yield Record(place, value if isinstance(value, ValueError) else (form, value))
    except NoHeader as error:
        raise Unreadable(error.args[0], formats.lacking(error.cells, how)) from None


def _continues(row: Dialogue, previous: Dialogue | None) -> bool:
    if not (previous and row.single_turn and previous.single_turn and len(row.messages) > len(previous.messages)):
        return False
    return all(a.content == b.content for a, b in zip(previous.messages, row.messages, strict=False))


def dialogues_or_faults(source: str, how: ReadSettings, live: bool = False) -> Iterator[Dialogue | RejoinderError]:
    """Dialogues with no id of their own are numbered from 0. On a `live` pipe, a bad line takes a number too."""
    files, number, previous = find_files(source), -1, None
    for file in files:
        for found in _each(file, _dialogue_records(file, how, live), lambda pair: pair[0].parse(pair[1], how)):
            if isinstance(found, RejoinderError):
                number += live
                yield found
                continue
            number += not _continues(found, previous)
            previous = found
            if found.id is None:
                yield found._replace(id=number)
            else:  # Two files may each have a dialogue "1".
                yield found._replace(id=f"{file.name}:{found.id}") if len(files) > 1 else found


def read_dialogues(
    source: str, how: ReadSettings = USUAL, again: bool = False, awaiting: bool = False
) -> Iterator[Dialogue]:
    """Yield a source's dialogues.

    On reading `again`, skipped records are not listed. Dialogues that are `awaiting` a reply need not have one.
    """
    count, system_speaks, answered = 0, False, awaiting
    for dialogue in dialogues_or_faults(source, how):
        if isinstance(dialogue, RejoinderError):
            if not how.skip_bad:
                raise dialogue
            if not again:
                _log.warning("Skipped %s", dialogue)
            continue
        count += 1
        answered = answered or any(message.role == "assistant" for message in dialogue.messages)
        system_speaks = system_speaks or (not answered and bool(system_replies(dialogue)))
        yield dialogue
    if not count:
        raise RejoinderError(f"{source} holds no dialogues.")
    if system_speaks and not answered:
        raise RejoinderError(f"{source}: {SYSTEM_SPEAKS}.")
    if not (answered or again):
        _log.warning("%s has no assistant turn: only the user speaks. See data.assistant_roles.", source)


def read_labelled(source: str, how: ReadSettings = USUAL) -> list[Turn]:
    turns = [turn for dialogue in read_dialogues(source, how) for turn in dialogue.turns() if turn.labelled]
    if not any(turn.queries for turn in turns):
        raise RejoinderError(
            f'{source} has no assistant turn with a "query". '
            "If its labels are tool calls, set data.search_tools, and if they are a column, data.columns.query."
        )
    return turns


def unlabelled_turns(dialogues: Iterable[Dialogue], keep_skips: bool = False) -> Iterator[Turn]:
    """Yield the turns that have a response, with every query removed."""
    return (turn for dialogue in dialogues for turn in dialogue.without_queries(keep_skips).turns() if turn.response)
