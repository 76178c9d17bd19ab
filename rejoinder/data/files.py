"""The files that a setting or an argument names: a path, a glob, an address, or `-` for standard input."""

import glob
import gzip
import hashlib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from rejoinder.errors import RejoinderError

_SAMPLE_PREFIX = "sample:"


class File(NamedTuple):
    name: str
    """As messages give it."""
    path: str
    system: Any = None
    """pyarrow's file system, for an address."""

    @property
    def suffix(self) -> str:
        return PurePath(self.path.lower().removesuffix(".gz")).suffix

    @property
    def repeatable(self) -> bool:
        """A pipe can be read only once."""
        return self.system is not None or (self.path != "-" and Path(self.path).is_file())

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file as bytes."""
        try:
            with ExitStack() as stack:
                if self.system:
                    stream = stack.enter_context(self.system.open_input_file(self.path))
                else:
                    stream = stack.enter_context(
                        open(0 if self.path == "-" else self.path, "rb", closefd=self.path != "-")
                    )
                yield gzip.open(stream) if self.path.lower().endswith(".gz") else stream  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise RejoinderError(f"Cannot read {self.name}: {error}") from None


def _at_address(source: str) -> list[File]:
    from pyarrow import ArrowException, fs

    try:
        system, path = fs.FileSystem.from_uri(source)
        if "*" in path:
            entries = system.get_file_info(fs.FileSelector(path.split("*")[0].rpartition("/")[0], recursive=True))
            entries = [e for e in entries if fnmatchcase(e.path, path) and e.path.count("/") == path.count("/")]
        else:
            entries = [system.get_file_info(path)]
    except (OSError, ArrowException) as error:
        raise RejoinderError(f"Cannot read {source}: {error}") from None
    return sorted(File(entry.path, entry.path, system) for entry in entries if entry.is_file)


def find_files(source: str) -> list[File]:
    """Return the files that a source names, in the order of their names. `sample:NAME` is a bundled file."""
    if source == "-":
        return [File("standard input", "-")]
    path = Path(source).expanduser()
    if source.startswith(_SAMPLE_PREFIX):
        path = Path(__file__).parents[1] / "sample" / f"{source.removeprefix(_SAMPLE_PREFIX)}.jsonl"
    if "://" in source:
        files = _at_address(source)
    elif (path / "state.json").is_file() and (shards := sorted(path.glob("data-*.arrow"))):  # From `save_to_disk`.
        files = [File(str(shard), str(shard)) for shard in shards]
    elif splits := sorted(state.parent for state in path.glob("*/state.json")):
        raise RejoinderError(f"{source} holds several splits. Name one of {', '.join(map(str, splits))}.")
    elif path.is_dir():
        raise RejoinderError(f"{source} is a folder. Name a file, or several as in '{path / '*.jsonl'}'.")
    elif path.exists():
        files = [File(source, str(path))]
    else:
        files = [File(name, name) for name in sorted(glob.glob(str(path), recursive=True)) if Path(name).is_file()]  # noqa: PTH207
    if not files:
        raise RejoinderError(f"{source}: no such file.")
    return files


def digest(files: list[File]) -> str:
    """Return a hash of the files. For one file it is the SHA-256 of its contents."""
    found = hashlib.sha256()
    for file in files:
        with file.open() as stream:
            while block := stream.read(1 << 20):
                found.update(block)
    return found.hexdigest()
