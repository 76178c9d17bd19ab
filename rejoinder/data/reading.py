"""Files as streams of dialogues and turns."""

import hashlib
import heapq
import queue
import random
import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from rejoinder.data.formats import recognise
from rejoinder.data.records import Dialogue, Turn
from rejoinder.errors import RejoinderError

T = TypeVar("T")

_SAMPLE_PREFIX = "sample:"


def locate(source: str) -> Path:
    """The file that a setting or an argument names. `sample:NAME` is a file of the bundled sample."""
    if source.startswith(_SAMPLE_PREFIX):
        path = Path(__file__).parents[1] / "sample" / f"{source.removeprefix(_SAMPLE_PREFIX)}.jsonl"
    else:
        path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        raise RejoinderError(f"{source}: no such file.")
    return path


def read_dialogues(source: str) -> Iterator[Dialogue]:
    """Stream a file, or standard input for `-`. Dialogues without an id of their own are numbered from 0."""
    parse, count = None, 0
    # Bytes that are not UTF-8 come through as surrogates, so that the error can name their line.
    with open(
        0 if source == "-" else locate(source), encoding="utf-8-sig", errors="surrogateescape", closefd=source != "-"
    ) as file:
        for number, raw in enumerate(file, 1):
            if not (line := raw.strip()):
                continue
            try:
                line.encode()
                parse = parse or recognise(line)
                dialogue = parse(line, count)
            except UnicodeError:
                raise RejoinderError(f"{source}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
            except ValueError as error:
                raise RejoinderError(f"{source}, line {number}: {error}.") from None
            count += 1
            yield dialogue
    if not count:
        raise RejoinderError(f"{source} holds no dialogues.")


def read_labelled(source: str) -> list[Turn]:
    turns = [turn for dialogue in read_dialogues(source) for turn in dialogue.turns() if turn.queries]
    if not turns:
        raise RejoinderError(f'{source} has no assistant turn with a "query".')
    return turns


def draw(items: Iterable[T], budget: int, seed: int) -> list[T]:
    """A uniform sample in random order, in memory that the budget bounds. A smaller budget gives its prefix."""
    rng = random.Random(seed)
    return heapq.nsmallest(budget, items, key=lambda _: rng.random())


def read_unlabelled(source: str, budget: int, seed: int) -> list[Turn]:
    """At most `budget` turns, with their queries removed."""
    turns = draw(
        (turn for dialogue in read_dialogues(source) for turn in dialogue.without_queries().turns()), budget, seed
    )
    if not turns:
        raise RejoinderError(f"{source} has no assistant turn.")
    return turns


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def chunks_as_they_come(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Chunks that do not wait to fill: a program that writes one line to a pipe gets its answer."""
    arrived: queue.Queue[tuple[T] | Exception | None] = queue.Queue(size)

    def read() -> None:
        try:
            for item in items:
                arrived.put((item,))
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        entries = [arrived.get()]
        entries += [arrived.get() for _ in range(min(arrived.qsize(), size - 1))]
        if chunk := [entry[0] for entry in entries if isinstance(entry, tuple)]:
            yield chunk
        if isinstance(entries[-1], Exception):
            raise entries[-1]
        if entries[-1] is None:
            return
