"""A run whose `--out` is an address such as s3://bucket/run. It works in a local folder, and keeps a copy there."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pyarrow import ArrowException, fs

from rejoinder.errors import RejoinderError
from rejoinder.runs.folder import CHECKPOINT
from rejoinder.scratch import cache_home

_LAST = ("result.json", "summary.json")
"""Files that vouch for others, and so go up after them."""
_LARGEST_MOVE = 5 * 2**30
"""S3 moves an object by one copy request, which takes no more than this many bytes."""
_STAMPED = re.compile(r"(.*)\.(\d+)-of-(\d+)-bytes")
"""A file that is too large to move goes up under a name that gives its time and its full size."""


@contextmanager
def reported(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ArrowException) as error:
        raise RejoinderError(f"Cannot use {address}: {error}") from None


class Mirror:
    def __init__(self, address: str) -> None:
        self.address = address
        self.folder = cache_home() / "mirrors" / hashlib.sha256(address.encode()).hexdigest()[:16]
        with reported(self.address):
            self.system, root = fs.FileSystem.from_uri(address)
        self.root = root.rstrip("/")
        self._sent: dict[str, tuple[int, int]] = {}
        self._stamped: dict[str, list[str]] = {}

    def _local(self) -> dict[str, tuple[int, int]]:
        files = (file for file in self.folder.rglob("*") if file.is_file())
        files = (file for file in files if "/." not in f"/{file.relative_to(self.folder).as_posix()}")
        return {
            file.relative_to(self.folder).as_posix(): (file.stat().st_mtime_ns, file.stat().st_size) for file in files
        }

    def pull(self) -> None:
        """The copy at the address is the run. Whatever an earlier attempt left here gives way to it."""
        for name in self._local():
            (self.folder / name).unlink()
        with reported(self.address):
            entries = self.system.get_file_info(fs.FileSelector(self.root, recursive=True, allow_not_found=True))
            for entry in sorted(entries, key=lambda entry: entry.path):
                name = entry.path.removeprefix(self.root).lstrip("/")
                if stamped := _STAMPED.fullmatch(name):
                    self._stamped.setdefault(name := stamped[1], []).append(entry.path)
                    if entry.size != int(stamped[3]):
                        continue
                target = (self.folder / name).resolve()
                if entry.is_file and target.is_relative_to(self.folder.resolve()):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    fs.copy_files(entry.path, str(target), source_filesystem=self.system)
        self._sent = self._local()

    def push(self) -> None:
        """Upload what has changed, and delete what has gone."""
        now = self._local()
        changed = [name for name, stamp in now.items() if self._sent.get(name) != stamp]
        with reported(self.address):
            for name in sorted(changed, key=lambda name: (name != "run.json", name.endswith(_LAST), name == _LAST[1])):
                self._upload(name, *now[name])
            for name in self._sent.keys() - now.keys():
                self._delete(self._stamped.pop(name, []), f"{self.root}/{name}")
        self._sent = now

    def _delete(self, stamped: list[str], *others: str) -> None:
        for entry in self.system.get_file_info([*stamped, *others]):
            if entry.is_file:
                self.system.delete_file(entry.path)

    def _upload(self, name: str, time: int, size: int) -> None:
        """Closing a stream completes the object, even after an error or Ctrl-C, so half a file must not pass."""
        target = f"{self.root}/{name}"
        folder, _, file = target.rpartition("/")
        if self.system.type_name != "s3":
            self.system.create_dir(folder)
        upload = partial(fs.copy_files, str(self.folder / name), destination_filesystem=self.system)
        older = self._stamped.pop(name, [])
        if size <= _LARGEST_MOVE:
            upload(f"{folder}/.{file}")
            self.system.move(f"{folder}/.{file}", target)
        elif file == CHECKPOINT:
            self._stamped[name] = [f"{target}.{time:020}-of-{size}-bytes"]
            upload(*self._stamped[name])
        else:  # It counts only once one of `_LAST` vouches for it.
            upload(target)
        self._delete(older)

    def discard_local(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
