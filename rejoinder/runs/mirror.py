"""A run whose `--out` is an address such as s3://bucket/run. It works in a local folder, and keeps a copy there."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from pyarrow import ArrowException, fs

from rejoinder.errors import RejoinderError
from rejoinder.runs.cache import cache_home

_LAST = ("result.json", "summary.json")
"""Files that vouch for others, and so go up after them."""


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

    def _local(self) -> dict[str, tuple[int, int]]:
        files = (file for file in self.folder.rglob("*") if file.is_file() and not file.name.startswith("."))
        return {
            file.relative_to(self.folder).as_posix(): (file.stat().st_mtime_ns, file.stat().st_size) for file in files
        }

    def pull(self) -> None:
        """The copy at the address is the run. Whatever an earlier attempt left here gives way to it."""
        for name in self._local():
            (self.folder / name).unlink()
        with reported(self.address):
            for entry in self.system.get_file_info(fs.FileSelector(self.root, recursive=True, allow_not_found=True)):
                target = (self.folder / entry.path.removeprefix(self.root).lstrip("/")).resolve()
                if entry.is_file and target.is_relative_to(self.folder.resolve()):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    fs.copy_files(entry.path, str(target), source_filesystem=self.system)
        self._sent = self._local()

    def push(self) -> None:
        """An object store shows each file whole or not at all."""
        now = self._local()
        changed = [name for name, stamp in now.items() if self._sent.get(name) != stamp]
        with reported(self.address):
            for name in sorted(changed, key=lambda name: (name != "run.json", name.endswith(_LAST), name == _LAST[1])):
                self._upload(name)
            for name in self._sent.keys() - now.keys():
                self.system.delete_file(f"{self.root}/{name}")
        self._sent = now

    def _upload(self, name: str) -> None:
        target = f"{self.root}/{name}"
        # Closing a stream completes the object, even after an error or Ctrl-C, so the real name comes last.
        draft = f"{target.rpartition('/')[0]}/.{target.rpartition('/')[2]}"
        if self.system.type_name != "s3":
            self.system.create_dir(target.rpartition("/")[0])
        fs.copy_files(str(self.folder / name), draft, destination_filesystem=self.system)
        self.system.move(draft, target)

    def discard_local(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
