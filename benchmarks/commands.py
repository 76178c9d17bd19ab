"""Whole commands, timed from outside."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rejoinder.data.formats.chat import as_chat
from rejoinder.data.records import Dialogue, Message

_REPORT_PEAK = """
import atexit, os, pathlib, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: pathlib.Path(os.environ["PEAK_FILE"]).write_text(status.read_text()))
from rejoinder.cli import main
main()
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def peak_mb(status: str) -> float:
    """From the text of /proc/PID/status. `getrusage` would count the parent's peak too."""
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def run(scratch: Path, *arguments: Any, lines: int | None = None) -> Cost:
    """With `lines`, read only that many of its output and then close the pipe."""
    environment = {name: value for name, value in os.environ.items() if name != "TOKENIZERS_PARALLELISM"}
    environment["PEAK_FILE"] = str(scratch / "peak")
    line, began = [sys.executable, "-c", _REPORT_PEAK, *map(str, arguments)], time.perf_counter()
    with (
        (scratch / "log").open("w") as log,
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
    ):
        assert process.stdout
        read = sum(1 for _ in islice(process.stdout, lines))
    if process.returncode and read != lines:
        raise SystemExit((scratch / "log").read_text())
    return Cost(time.perf_counter() - began, peak_mb((scratch / "peak").read_text()))


def as_record(messages: Sequence[Message]) -> dict[str, Any]:
    return as_chat(Dialogue(None, "", tuple(messages)))


def write_chat(path: Path, dialogues: Iterable[Sequence[Message]], times: int = 1) -> Path:
    text = "".join(json.dumps(as_record(messages)) + "\n" for messages in dialogues)
    with path.open("w") as file:
        file.writelines([text] * times)
    return path
