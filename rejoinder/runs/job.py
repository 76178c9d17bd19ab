"""What a recipe works with."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from rejoinder.actors.pool import Pool, in_order
from rejoinder.actors.runtime import Runtime
from rejoinder.actors.weights import Arrays, Version, under
from rejoinder.data.streams import chunks
from rejoinder.runs.files import read_arrays
from rejoinder.runs.folder import Run, Task
from rejoinder.runs.interrupts import Interrupts
from rejoinder.runs.progress import progress

Item = TypeVar("Item")
T = TypeVar("T")
Metrics = dict[str, float]
Observer = Callable[[str, int, Metrics], None]
"""Told of each validation, with the task's name and its number from 1. It may raise to stop the run, as Tune does."""

WEIGHTS = "weights.safetensors"


@dataclass
class Job:
    run: Run
    runtime: Runtime
    interrupts: Interrupts
    observe: Observer | None = None
    watched: str = ""
    """A `STAGE.valid.METRIC` that the observer needs, even where validation would not measure it."""

    def weights(self, task: Task, part: str) -> Version:
        return self.runtime.version(trained_arrays(task, part))


def trained_arrays(task: Task, part: str) -> Arrays:
    """One of the models that a task trained."""
    return under(part, read_arrays(task.folder / WEIGHTS)[0])


def map_chunks(
    name: str, unit: str, items: Sequence[Item], size: int, pool: Pool, submit: Callable[[int, list[Item]], Future[T]]
) -> list[T]:
    """`submit(number, chunk)` for each chunk of the items, with progress. The results are in order."""
    results = []
    with progress(name, len(items), unit) as advance:
        futures = (submit(number, chunk) for number, chunk in enumerate(chunks(items, size)))
        for number, result in enumerate(in_order(futures, pool)):
            results.append(result)
            advance(min(size, len(items) - number * size))
    return results
