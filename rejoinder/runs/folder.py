"""A run's folder. Its work is a series of tasks, each of which is done once, resumed, or taken from the cache."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock, Timeout

from rejoinder.errors import RejoinderError
from rejoinder.runs.cache import Cache, task_key, versions
from rejoinder.runs.files import FORMAT, PARTIAL, check_format, read_json, replacing, write_json, write_table
from rejoinder.runs.settings import FILES, RunSettings
from rejoinder.settings import flatten, with_defaults

CHECKPOINT = "checkpoint.safetensors"
_log = logging.getLogger(__name__)


class Task(NamedTuple):
    key: str
    """A hash of all that went into it. A task that builds on this one has it among its inputs."""
    folder: Path
    result: dict[str, Any]


class Run:
    def __init__(
        self, folder: Path, settings: RunSettings, digests: Mapping[str, str], sync: Callable[[], None]
    ) -> None:
        """`digests` are the hashes of the input files, by setting. `sync` copies the folder to a remote `--out`."""
        self.folder, self.settings, self.digests, self.sync = folder, settings, dict(digests), sync
        self.cache = Cache(settings.resources.cache_gb)
        self.summary: dict[str, Any] = {"recipe": settings.recipe, "finished": False, "stages": {}}
        self._adopt()

    def _adopt(self) -> None:
        record = self.folder / "run.json"
        settings = self.settings.model_dump(mode="json")
        if record.exists():
            self._check_same(read_json(record), settings)
            if (self.folder / "summary.json").exists():
                self.summary = read_json(self.folder / "summary.json")
        elif any(not file.name.startswith(".") and file.suffix != PARTIAL for file in self.folder.iterdir()):
            raise RejoinderError(f"{self.folder} is not empty, and is not a run. Choose another --out.")
        if not self.summary["finished"]:
            write_json(record, {"format": FORMAT, "settings": settings, "data": self.digests, "versions": versions()})
            with replacing(self.folder / "settings.yaml") as draft:
                draft.write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), encoding="utf-8")
            self.sync()

    def _check_same(self, record: dict[str, Any], settings: dict[str, Any]) -> None:
        check_format(record, self.folder)
        if not ((self.folder / "summary.json").exists() or any(self.folder.rglob("*.safetensors"))):
            return  # Nothing was trained, so nothing can disagree: a first attempt that failed may be put right.
        before, now = with_defaults(type(self.settings), flatten(record["settings"])), flatten(settings)
        changes = []
        for key, value in now.items():
            if key in self.digests and key in record["data"]:  # A file may move, so long as it is the same file.
                changes += [f"{key}: the contents of {value} differ"] * (self.digests[key] != record["data"][key])
            elif not key.startswith("resources.") and before[key] != value:
                changes.append(f"{key}: {before[key]} → {value}")
        if changes:
            raise RejoinderError(
                "That --out holds a run with other settings:\n  " + "\n  ".join(changes) + "\nChoose another --out."
            )

    def task(self, name: str, inputs: Any, compute: Callable[[Path], dict[str, Any]]) -> Task:
        """`compute` fills a folder and returns its figures. `inputs` is all that they depend on, but for the code."""
        folder = self.folder / "stages" / name
        manifest = folder / "result.json"
        if not manifest.exists():
            settings = self.settings
            reading = {key: value for key, value in settings.data.model_dump().items() if f"data.{key}" not in FILES}
            key = task_key([name, settings.seed, settings.precision, settings.pool_precision, reading, inputs])
            with self.cache.reserve(key):
                if self.cache.fetch(key, folder):
                    _log.info("%s: taken from the cache", name)
                else:
                    folder.mkdir(parents=True, exist_ok=True)
                    began = time.monotonic()
                    result = compute(folder)
                    write_json(manifest, {"key": key, "seconds": round(time.monotonic() - began, 1), "result": result})
                    (folder / CHECKPOINT).unlink(missing_ok=True)
                    for half_written in list(folder.rglob(f"*{PARTIAL}")):
                        shutil.rmtree(half_written)
                    self.cache.store(key, folder)
            self.sync()
        record = read_json(manifest)
        return Task(record["key"], folder, record["result"])

    def report(
        self, stage: str, splits: Mapping[str, Mapping[str, float]], rows: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """`rows` are the figures of each test turn."""
        if rows:
            write_table(self.folder / "predictions" / f"{stage}.parquet", rows)
        self.summary["stages"][stage] = dict(splits)
        write_json(self.folder / "summary.json", self.summary)

    def finish(self, export: Callable[[Path], None]) -> None:
        with replacing(self.folder / "model") as draft:
            draft.mkdir()
            export(draft)
        self.summary["finished"] = True
        write_json(self.folder / "summary.json", self.summary)
        self.sync()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel holds the lock, so it ends with the process."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise RejoinderError(f"Another run is writing to {folder}.") from None
    except OSError as error:
        raise RejoinderError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_run(out: str, settings: RunSettings, digests: Mapping[str, str]) -> Iterator[Run]:
    if "://" not in out:
        with locked(folder := Path(out).expanduser()):
            yield Run(folder, settings, digests, sync=lambda: None)
        return
    from rejoinder.runs.mirror import Mirror

    mirror = Mirror(out)
    with locked(mirror.folder), ExitStack() as cleanup:
        cleanup.callback(mirror.discard_local)
        mirror.pull()
        yield Run(mirror.folder, settings, digests, mirror.push)
