"""Files that are whole or absent, whenever the process is killed and however full the disk is."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rejoinder.data.files import File, digest
from rejoinder.errors import RejoinderError
from rejoinder.scratch import scratch_folder

FORMAT = 2
"""Of run folders, checkpoints and exported models."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which takes the name `path` once it is all on the disk."""
    # In a folder of its own, which also catches the temporary files that a killed writer leaves beside it.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as scratch:
            yield (draft := scratch / path.name)
            for written in filter(Path.is_file, scratch.rglob("*")):
                with written.open("rb") as file:
                    os.fsync(file.fileno())
            if path.is_dir():
                path.rename(scratch / f"old-{path.name}")
            draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise RejoinderError(
            f"Could not write {path}: {error}\nEarlier saves are whole. Once that is fixed, the same command resumes."
        ) from None


def checksums(folder: Path) -> dict[str, str]:
    """Return the hash of each file in a folder, by its place there."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): digest([File(file.name, str(file))]) for file in files}


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RejoinderError(f"{path} is damaged: {error}") from None


def check_format(record: Any, path: Path, *keys: str) -> None:
    """Refuse a record that a later release wrote, or another program. One of ours also has these `keys`."""
    if not (isinstance(record, dict) and type(record.get("format")) is int and record.keys() >= set(keys)):
        raise RejoinderError(f"{path} was not made by Rejoinder, and is left as it is.")
    if record["format"] > FORMAT:
        raise RejoinderError(f"{path} has format {record['format']}, from a later Rejoinder. Upgrade to open it.")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: Any = None) -> None:
    """Write a safetensors file. `notes` is JSON that goes in the same file, so that the two cannot disagree."""
    with replacing(path) as draft:
        save_file(dict(arrays), draft, metadata={"notes": json.dumps(notes)})


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    try:
        with safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()["notes"])  # noqa: SIM118
    except SafetensorError as error:
        raise RejoinderError(f"{path} is damaged: {error}") from None


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(path) as draft:
        pq.write_table(pa.Table.from_pylist(list(rows)), draft)


def read_table(path: Path, columns: list[str] | None = None) -> list[dict[str, Any]]:
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).read(columns).to_pylist()
