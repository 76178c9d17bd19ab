"""The folder of the cache, and temporary folders that do not outlast a killed process for long."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = ".rejoinder-"
_LOCK, _MARK = "lock", "made-by-rejoinder"


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rejoinder"


def clear_abandoned(parent: Path) -> None:
    """Remove the scratch folders whose process has died. The kernel ends a lock with its process."""
    for mark in parent.glob(f"{PREFIX}*/{_MARK}"):
        with suppress(OSError), FileLock(mark.with_name(_LOCK), timeout=0):
            shutil.rmtree(mark.parent)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new, empty folder, by default among the system's temporary files."""
    clear_abandoned(parent := parent or Path(tempfile.gettempdir()))
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    try:
        with FileLock(folder / _LOCK):
            (folder / _MARK).touch()  # Only now, so that nobody takes the folder for abandoned before it is locked.
            (folder / "files").mkdir()
            yield folder / "files"
    finally:
        shutil.rmtree(folder, ignore_errors=True)
