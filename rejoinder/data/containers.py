"""A file as a stream of records, whatever they mean: JSON values, rows of a table, or lines of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from rejoinder.data.files import File

LARGEST_RECORD = 1 << 24
"""In characters."""
TOO_DEEP = "the JSON is nested too deeply"
NOT_UTF8 = "not UTF-8 text. Save the file as UTF-8"
_TOO_LARGE = f"the record is over the limit of {LARGEST_RECORD:,} characters"
_ROWS_ABOVE_HEADER = 20
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")


class Record(NamedTuple):
    place: str
    """Such as "line 3"."""
    value: Any
    """Or the `ValueError` that says why there is none."""


class Unreadable(Exception):
    """A fault in a file, with its place and cause. Nothing after it can be trusted, so it cannot be skipped."""


class NoHeader(Unreadable):
    """No row of a table is the header that was looked for. `cells` are those of the row that is most like one."""

    def __init__(self, line: int, cells: list[str]) -> None:
        super().__init__(f"line {line}", f"no header names the columns that are needed, only {', '.join(cells)}")
        self.cells = cells


def records(
    file: File, is_header: Callable[[list[str]], bool], as_text: bool = False, live: bool = False
) -> Iterator[Record]:
    """Yield a file's records.

    `is_header` finds a table's header, given a row's cells. If `live`, a line that is cut short is not waited on.
    """
    with file.open() as stream:
        if file.suffix in (".parquet", ".arrow"):
            yield from _columnar(stream, file.suffix)
            return
        # Bytes that are not UTF-8 come through as surrogates, so that the error can name their line.
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
        lines: Iterator[tuple[int, str]] = enumerate(_lines(text), 1)
        number, first = next(((number, line) for number, line in lines if line.strip()), (0, ""))
        if not first:
            return
        if "\0" in first:
            raise Unreadable(f"line {number}", NOT_UTF8)
        lines, start = chain([(number, first)], lines), first.strip()
        is_json = re.match(r'\{\s*("|\}|$)|\[\s*(\{|\]|$)', start)
        expects_json = file.suffix in (".json", ".jsonl", ".ndjson") or (live and not re.match("1 |.*__eou__", start))
        if file.suffix in (".csv", ".tsv"):
            yield from _table(lines, is_header)
        elif as_text or not (is_json or expects_json):
            yield from (Record(f"line {number}", _attempt(str.strip, line)) for number, line in lines)
        elif is_json and (start[0] == "[" or start == "{" or (start[-1] in "{[," and not live)):
            yield from _json_document(first, text, number)
        else:
            yield from (Record(f"line {number}", _attempt(_json_line, line)) for number, line in lines if line.strip())


def _lines(text: TextIO) -> Iterator[str]:
    """A line that is over the limit comes cut off just past it. The rest is passed over only if more is asked for."""
    for line in iter(partial(text.readline, LARGEST_RECORD + 1), ""):
        yield line
        while len(line) > LARGEST_RECORD and not line.endswith("\n"):
            line = text.readline(LARGEST_RECORD + 1)


def _attempt(parse: Callable[[str], Any], line: str) -> Any:
    if len(line) > LARGEST_RECORD:
        return ValueError(_TOO_LARGE)
    try:
        line.encode()
        return parse(line)
    except ValueError as error:
        return error


def _json_line(line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}, column {error.colno}). Expected one object a line") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _json_document(buffer: str, text: TextIO, line: int) -> Iterator[Record]:
    """The objects of a list, or objects that each span lines, with only a few in memory at a time."""
    decode, at, open_lists = json.JSONDecoder().raw_decode, 0, 0
    while True:
        gap = _BETWEEN_VALUES.match(buffer, at)[0]  # type: ignore[index]  # It matches the empty string.
        at, line, open_lists = at + len(gap), line + gap.count("\n"), open_lists + gap.count("[") - gap.count("]")
        try:
            value, end = decode(buffer, at)
        except RecursionError:
            raise Unreadable(f"line {line}", TOO_DEEP) from None
        except json.JSONDecodeError as error:
            if len(buffer) - at <= LARGEST_RECORD and (more := text.read(max(1 << 20, len(buffer) - at))):
                buffer, at = buffer[at:] + more, 0
                continue
            if at == len(buffer) and not open_lists:
                return
            cut_short = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 8
            if cut_short and len(buffer) - at > LARGEST_RECORD:
                raise Unreadable(f"line {line}", _TOO_LARGE) from None
            line += buffer.count("\n", at, error.pos)
            cause = "the file ends too soon" if cut_short else error.msg
            raise Unreadable(f"line {line}", f"not valid JSON ({cause})") from None
        yield Record(f"line {line}", value if end - at <= LARGEST_RECORD else ValueError(_TOO_LARGE))
        at, line = end, line + buffer.count("\n", at, end)


def _table(lines: Iterator[tuple[int, str]], is_header: Callable[[list[str]], bool]) -> Iterator[Record]:
    """The header may have a title above it, and tells the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_RECORD))
    top = ((number, line, mark) for number, line in islice(lines, _ROWS_ABOVE_HEADER) for mark in ",;\t|")
    widest: tuple[int, list[str]] = (1, [])
    for above, line, delimiter in top:
        header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if is_header(header):
            break
        widest = max(widest, (above, [*filter(None, header)]), key=lambda row: len(row[1]))
    else:
        raise NoHeader(*widest)
    named = [name.casefold() for name in header if name]
    if twice := {name for name in named if named.count(name) > 1}:
        raise Unreadable(f"line {above}", f"two columns are called {twice.pop()!r}")
    rows = csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {above + 1}"
    try:
        for row in rows:
            if any(row[len(header) :]) or (any(row) and len(row) < len(named) - 1):
                cause = (
                    f"the row has {len(row)} cells and the header {len(header)}. Quote text that has a {delimiter!r}"
                )
                yield Record(place, ValueError(cause))
            elif "".join(row).strip() and [cell.strip() for cell in row] != header:
                yield Record(place, {name: cell for name, cell in zip(header, [*row, ""], strict=False) if name})
            place = f"line {above + rows.line_num + 1}"
    except csv.Error as error:
        raise Unreadable(place, f"not valid CSV ({error})") from None


def _columnar(stream: Any, suffix: str) -> Iterator[Record]:
    from pyarrow import ArrowException, ipc
    from pyarrow.parquet import ParquetFile

    def batches() -> Iterator[Any]:
        if suffix == ".parquet":
            return ParquetFile(stream).iter_batches(1024)
        magic = stream.read(6)
        stream.seek(0)
        return ipc.open_file(stream).read_all().to_batches() if magic == b"ARROW1" else ipc.open_stream(stream)

    number = 0
    try:
        for batch in batches():
            for row in batch.to_pylist():
                number += 1
                yield Record(f"row {number}", _without_nulls(row))
    except ArrowException as error:
        raise Unreadable(f"row {number + 1}", f"not valid {suffix[1:].title()} ({error})") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives every message every field that any has, so there a null means absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
