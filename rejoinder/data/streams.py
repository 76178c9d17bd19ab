"""Samples and chunks of a stream, in flat memory."""

import heapq
import queue
import random
import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from rejoinder.errors import RejoinderError

T = TypeVar("T")

_MOST_HELD_OUT = 1000


def draw(items: Iterable[T], budget: int, seed: int) -> list[T]:
    """A uniform sample in random order, in memory that the budget bounds. A smaller budget gives its prefix."""
    rng = random.Random(seed)
    return heapq.nsmallest(budget, items, key=lambda _: rng.random())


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


def hold_out(names: Iterable[T], share: float, seed: int) -> set[T]:
    """A seeded share of the distinct names: at least one, at most `_MOST_HELD_OUT`, and never all."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) < 2:
        raise RejoinderError("The training file has one dialogue, too few to hold any out. Add data.valid=FILE.")
    return set(draw(distinct, min(max(1, int(share * len(distinct))), _MOST_HELD_OUT), seed))


def split_off(items: list[T], share: float, seed: int) -> tuple[list[T], list[T]]:
    """Return the items that stay, and those that are held out."""
    held = hold_out(range(len(items)), share, seed)
    return [each for at, each in enumerate(items) if at not in held], [items[at] for at in sorted(held)]
