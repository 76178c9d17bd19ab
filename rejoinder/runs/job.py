"""What a recipe works with."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rejoinder.actors.pool import Pool, in_order
from rejoinder.actors.runtime import Runtime
from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import Arrays, Snapshot, Version, under
from rejoinder.actors.worker import Part, prepare_process
from rejoinder.data.records import Turn
from rejoinder.data.streams import chunks
from rejoinder.policies.episodes import Groups
from rejoinder.rewards.custom import CustomReward
from rejoinder.runs.cache import UNHASHED, Cache
from rejoinder.runs.files import read_arrays
from rejoinder.runs.folder import Run, Task
from rejoinder.runs.interrupts import Interrupts
from rejoinder.runs.progress import progress
from rejoinder.seeds import derive_seed
from rejoinder.user_code import OBJECTS, UserCode, gather_code

Metrics = dict[str, float]
Observer = Callable[[str, int, Metrics], None]
"""Told of each validation, with the task's name and its number from 1. It may raise to stop the run, as Tune does."""

WEIGHTS = "weights.safetensors"
CHUNK = 128
"""Turns or dialogues in one call to a worker, outside training."""


class Workers(NamedTuple):
    """The workers of a run, or the one worker with which `evaluate` does the same work."""

    samplers: Pool
    rewards: Pool
    scratch: Path
    precision: str
    cache: Cache
    on_ray: bool = False
    cluster: bool = False


@dataclass
class Job:
    run: Run
    runtime: Runtime
    interrupts: Interrupts
    scratch: Path
    """A folder that lasts as long as the workers do."""
    observe: Observer | None = None
    watched: str = ""
    """A `STAGE.valid.METRIC` that the observer needs, even where validation would not measure it."""

    def __post_init__(self) -> None:
        prepare_process()
        self.samplers, self.rewards = self.runtime.start_pools(self.run.settings.pool_precision)
        own = self.run.settings.custom_reward
        self.custom = (
            {"custom": Part(CustomReward, self.code("reward", own.function, own.data))} if own.function else {}
        )
        """The user's `custom_reward` by name, if there is one."""
        self.custom_key = UNHASHED * bool(self.custom)
        """An input of each task that depends on that reward."""

    @property
    def workers(self) -> Workers:
        precision, runtime = self.run.settings.pool_precision, self.runtime
        return Workers(
            self.samplers, self.rewards, self.scratch, precision, self.run.cache, runtime.on_ray, runtime.cluster
        )

    def code(self, kind: str, name: str, data: str | None = None) -> Part:
        return share_code(kind, name, data, self.scratch, self.runtime.cluster)

    def weights(self, task: Task, part: str) -> Version:
        return self.runtime.version(trained_arrays(task, part))


def share_code(kind: str, name: str, data: str | None, scratch: Path, cluster: bool) -> Part:
    """Return the user's `file.py:name` or Python object, as a `UserCode` in any worker."""
    folder = gather_code(name, data, Path(tempfile.mkdtemp(dir=scratch)))
    return Part(UserCode, kind, name, SharedFolder(folder, cluster), OBJECTS.get(name))


def trained_arrays(task: Task, part: str) -> Arrays:
    """One of the models that a task trained."""
    return under(part, read_arrays(task.folder / WEIGHTS)[0])


def map_chunks(
    name: str, unit: str, items: Sequence[Any], size: int, pool: Pool, submit: Callable[[int, list[Any]], Future[Any]]
) -> list[Any]:
    """Call `submit(number, chunk)` for each chunk of the items, with progress, and join the results in order."""
    results = []
    with progress(name, len(items), unit) as advance:
        futures = (submit(number, chunk) for number, chunk in enumerate(chunks(items, size)))
        for number, result in enumerate(in_order(futures, pool)):
            results += list(result)
            advance(min(size, len(items) - number * size))
    return results


def play_and_score(
    samplers: Pool,
    play: Part,
    rewards: Pool,
    score: Part,
    tasks: Sequence[Turn],
    weights: Snapshot,
    seed: int,
    size: int = CHUNK,
) -> Groups:
    """Return scored episodes that are to be measured, and not trained on."""

    def submit(number: int, chunk: list[Turn]) -> Future[Groups]:
        played = samplers.submit(play, chunk, derive_seed(seed, "conversations", number), weights=weights)
        return rewards.submit(score, played, weights=weights)

    return map_chunks("episodes", "tasks", tasks, size, samplers, submit)
