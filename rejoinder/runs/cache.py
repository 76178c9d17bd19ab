"""Finished tasks, kept by a hash of all that went into them, for any run on this machine to reuse."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rejoinder.errors import RejoinderError
from rejoinder.extras import PAPERS
from rejoinder.runs.files import checksums, read_arrays, read_json, replacing, write_arrays, write_json
from rejoinder.scratch import PREFIX, cache_home, scratch_folder

RESULT = "result.json"
UNHASHED = "unhashed:"
"""Marks an input whose effect cannot be hashed, such as the user's code. No task that rests on one is cached."""
_LIBRARIES = ("rejoinder", "torch", "transformers", "sentence-transformers", "tokenizers", "numpy", "ray")
_log = logging.getLogger(__name__)


@cache
def versions() -> dict[str, str]:
    """Return the versions of the libraries, and a hash of this package's own source."""
    code = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        for name in sorted(names):
            code.update(Path(folder, name).read_bytes() if name.endswith(".py") else b"")
    return {**{name: version(name) for name in _LIBRARIES}, "code": code.hexdigest()}


def task_key(inputs: Any) -> str:
    """Return a task's key in the cache. `inputs` is JSON, in which settings may stand."""
    encoder = json.JSONEncoder(sort_keys=True, default=lambda settings: settings.model_dump(mode="json"))
    key, unhashed = hashlib.sha256(), False
    # In pieces, since the inputs may be a million passages.
    for piece in encoder.iterencode([inputs, versions(), PAPERS]):
        key.update(piece.encode())
        unhashed |= piece.lstrip('[, "').startswith(UNHASHED)
    return UNHASHED * unhashed + key.hexdigest()[:32]


def seal(folder: Path, result: Any) -> dict[str, str]:
    """Return the checksums of a task's result and of its files. TensorBoard's events decide nothing."""
    files = {name: value for name, value in checksums(folder).items() if name.endswith((".safetensors", ".parquet"))}
    return files | {RESULT: hashlib.sha256(json.dumps(result).encode()).hexdigest()}


def is_whole(folder: Path) -> bool:
    """Return whether a task's folder is as it was when the task ended. Its owner may have deleted the rollouts."""
    try:
        record = read_json(folder / RESULT)
        now = seal(folder, record["result"])
        return all(now.get(name, "/" in name and value) == value for name, value in record.get("sums", {}).items())
    except (RejoinderError, OSError, LookupError, TypeError):
        return False


def _link_or_copy(source: str, target: str) -> None:
    """Link a file of weights, which is large and never written in place, and copy any other."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)


class Cache:
    def __init__(self, limit_gb: float) -> None:
        self.root, self.limit = cache_home() / "tasks", limit_gb * 1e9

    def _takes(self, key: str) -> bool:
        return bool(self.limit) and not key.startswith(UNHASHED)

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.root.with_name("locks") / key)

    @contextmanager
    def reserve(self, key: str) -> Iterator[None]:
        """Let one of several runs that need the same task compute it, while the others wait here."""
        if not self._takes(key):
            yield
            return
        lock = self._lock(key)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            _log.warning("Waiting for another run, which is computing the same stage.")
            lock.acquire()
        except OSError as error:
            _log.warning("Going on without the cache: %s. XDG_CACHE_HOME says where it is kept.", error)
            self.limit = 0
        try:
            yield
        finally:
            lock.release()

    def fetch(self, key: str, folder: Path) -> bool:
        if not (self._takes(key) and (self.root / key).is_dir()):
            return False
        if not is_whole(self.root / key):
            _log.warning("%s is damaged, so it is computed again.", self.root / key)
            return False
        with replacing(folder) as draft:
            shutil.copytree(self.root / key, draft, copy_function=_link_or_copy)
        (self.root / key).touch()
        return True

    def store(self, key: str, folder: Path) -> None:
        if not self._takes(key):
            return
        try:
            with replacing(self.root / key) as draft:
                shutil.copytree(folder, draft, copy_function=_link_or_copy)
        except RejoinderError as error:  # The run has its own copy, and need not stop.
            _log.warning("Not cached. %s", str(error).splitlines()[0])
        with FileLock(self.root.with_name("locks") / "trim"):
            self._trim()

    def array(self, inputs: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return an array that belongs to no run, such as an index. `inputs` is all that it depends on."""
        with self.reserve(key := task_key(inputs)), scratch_folder() as scratch:
            if self.fetch(key, folder := scratch / "array"):
                return read_arrays(folder / "array.safetensors")[0]["array"]
            array = compute()
            if self._takes(key):
                write_arrays(folder / "array.safetensors", {"array": array})
                write_json(folder / RESULT, {"result": {}, "sums": seal(folder, {})})
                self.store(key, folder)
            return array

    def _trim(self) -> None:
        """Drop the least recently used entries that no run is reading."""
        total = 0
        entries = [entry for entry in self.root.glob("*") if not entry.name.startswith(PREFIX)]
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
            total += sum(file.stat().st_size for file in entry.rglob("*"))
            if total > self.limit:
                with suppress(Timeout), self._lock(entry.name).acquire(timeout=0), scratch_folder(self.root) as bin_:
                    entry.rename(bin_ / entry.name)  # Half an entry must never pass for a whole one.
