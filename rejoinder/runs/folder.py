"""A run's folder. Its work is a series of tasks, each of which is done once, resumed, or taken from the cache."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock, Timeout

from rejoinder.errors import RejoinderError
from rejoinder.runs import migration
from rejoinder.runs.cache import RESULT, UNHASHED, Cache, is_whole, seal, task_key, versions
from rejoinder.runs.files import FORMAT, check_format, checksums, read_json, replacing, write_json, write_table
from rejoinder.runs.settings import RunSettings
from rejoinder.scratch import clear_abandoned
from rejoinder.settings import flatten

CHECKPOINT = "checkpoint.safetensors"
_BEGUN = "begun.json"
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
        self.record: dict[str, Any] = {"first_format": FORMAT}
        if (file := self.folder / "run.json").exists():
            check_format(stored := read_json(file), file, "settings", "data", "versions")
            # If nothing was trained, nothing can disagree: a first attempt that failed may be put right.
            if (self.folder / "summary.json").exists() or any(self.folder.glob("stages/**/*.safetensors")):
                self.record = migration.run_record(stored)
                self.settings = migration.settings_for(self.settings, self.record)
                self._check_same()
            if (self.folder / "summary.json").exists():
                self.summary = migration.summary(read_json(self.folder / "summary.json"))
        elif any(not file.name.startswith(".") for file in self.folder.iterdir()):
            raise RejoinderError(f"{self.folder} is not empty, and is not a run. Choose another --out.")
        if self.summary["finished"] and (self.folder / "model/rejoinder.json").exists():
            return
        self._require_own_model()
        self.summary["finished"] = False
        settings = self.settings.model_dump(mode="json")
        self._note(format=FORMAT, settings=settings, data=self.digests, versions=versions())
        with replacing(self.folder / "settings.yaml") as draft:
            draft.write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), encoding="utf-8")
        self.sync()

    def _note(self, **facts: Any) -> None:
        self.record |= facts
        write_json(self.folder / "run.json", self.record)

    def _check_same(self) -> None:
        before, files = migration.stored_settings(type(self.settings), self.record), self.record["data"]
        changes = []
        for key, value in flatten(self.settings.model_dump(mode="json")).items():
            if key in self.digests and key in files:  # A file may move, so long as it is the same file.
                changes += [f"{key}: the contents of {value} differ"] * (self.digests[key] != files[key])
            elif not key.startswith("resources.") and before[key] != value:
                changes.append(f"{key}: {before[key]} → {value}")
        if changes:
            raise RejoinderError(
                "That --out holds a run with other settings:\n  " + "\n  ".join(changes) + "\nChoose another --out, "
                f"or resume that run from its own settings, which are in {self.folder / 'settings.yaml'}."
            )

    def _require_own_model(self) -> None:
        model, ours = self.folder / "model", self.record.get("exported", {})
        if model.is_file() or model.is_symlink() or not checksums(model).items() <= ours.items():
            raise RejoinderError(f"The trained model goes in {model}, which has files of yours. Move them elsewhere.")

    def pin(self, setting: str, digest: str) -> str:
        """Record the hash of a downloaded model, and refuse to go on if the run began from another. Return it."""
        pinned = self.record.get("models", {})
        if pinned.get(setting, digest) != digest:
            raise RejoinderError(f"{setting}: that model has changed since this run began. Choose another --out.")
        self._note(models=pinned | {setting: digest})
        return digest

    def task(self, name: str, inputs: Any, compute: Callable[[Path], dict[str, Any]]) -> Task:
        """Return a finished task, from the run's folder, from the cache, or by computing it.

        `compute` fills a folder and returns its figures. `inputs` is all that they depend on, but for the code.
        """
        folder, settings = self.folder / "stages" / name, self.settings
        if (folder / RESULT).exists() and not is_whole(folder):
            _log.warning("%s is damaged, so it is computed again.", folder)
            (folder / RESULT).unlink()
        if not (folder / RESULT).exists():
            reading = {
                key: value for key, value in settings.data.model_dump().items() if f"data.{key}" not in settings.FILES
            }
            key = task_key([name, settings.seed, settings.precision, settings.pool_precision, reading, inputs])
            begun = read_json(folder / _BEGUN) if (folder / _BEGUN).exists() else None
            if "recipe" in self.digests or ((folder / CHECKPOINT).exists() and begun != key):
                key = UNHASHED + key  # It rests on the user's recipe, or other code began it.
            with self.cache.reserve(key):
                if self.cache.fetch(key, folder):
                    _log.info("%s: taken from the cache", name)
                else:
                    self._compute(folder, key, compute)
            self.sync()
        record = read_json(folder / RESULT)
        return Task(record["key"], folder, record["result"])

    def _compute(self, folder: Path, key: str, compute: Callable[[Path], dict[str, Any]]) -> None:
        write_json(folder / _BEGUN, key)
        began = time.monotonic()
        result = compute(folder)
        seconds = round(time.monotonic() - began, 1)
        clear_abandoned(folder)
        sums = {name: value for name, value in seal(folder, result).items() if name != CHECKPOINT}
        write_json(folder / RESULT, {"key": key, "seconds": seconds, "result": result, "sums": sums})
        for done_with in (CHECKPOINT, _BEGUN):
            (folder / done_with).unlink(missing_ok=True)
        self.cache.store(key, folder)

    def report(
        self, stage: str, splits: Mapping[str, Mapping[str, float]], rows: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """Put a stage's figures in the summary. `rows` are the figures of each test turn."""
        if rows:
            write_table(self.folder / "predictions" / f"{stage}.parquet", rows)
        self.summary["stages"][stage] = dict(splits)
        write_json(self.folder / "summary.json", self.summary)

    def finish(self, export: Callable[[Path], None]) -> None:
        with replacing(self.folder / "model") as draft:
            draft.mkdir()
            export(draft)
            self._require_own_model()
            self._note(exported=checksums(draft))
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
