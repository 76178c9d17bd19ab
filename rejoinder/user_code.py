"""Python that the user wrote: which files it needs, loading it, and naming it when it fails."""

import ast
import importlib.util
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rejoinder.errors import RejoinderError

CODE, DATA = "code", "data"
"""The folders that actors are sent: the user's files, and what their class is given."""
_SECONDS_BETWEEN_NOTICES = 60.0
_log = logging.getLogger(__name__)


def with_imports(file: Path) -> list[Path]:
    """Return a Python file, and the modules beside it that it imports, directly or through each other."""
    found = [file]
    for source in found:
        with suppress(SyntaxError, ValueError):  # Loading it says so, with the line.
            for node in ast.walk(ast.parse(source.read_bytes())):
                names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
                names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
                for top in sorted({name.split(".")[0] for name in names} - {"rejoinder", *sys.stdlib_module_names}):
                    beside = [*file.parent.glob(f"{top}.py"), *sorted((file.parent / top).rglob("*.py"))]
                    found += [each for each in beside if each not in found]
    return found


class UserCode:
    def __init__(self, folder: Path, kind: str, name: str) -> None:
        """`name` is `file.py:name`, and `folder` holds `CODE` and `DATA`."""
        self.folder, self.title = folder, f"The {kind} {name}"
        file, _, self._name = name.rpartition(":")
        self._file = folder / CODE / Path(file).name

    def load(self) -> Any:
        """Run the file, and return what it names."""
        beside = {each.stem for each in self._file.parent.iterdir() if each != self._file}
        for name in [name for name in sys.modules if name.split(".")[0] in beside]:
            del sys.modules[name]  # An earlier run in this process may have imported it before it was edited.
        sys.path.insert(0, str(self._file.parent))
        with self.blamed():
            spec = importlib.util.spec_from_file_location(f"rejoinder_user_{self._file.stem}", self._file)
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return getattr(module, self._name)

    def instance(self) -> Any:
        """Return the function, or an object of the class, which is given the path of the user's data."""
        found = self.load()
        with self.blamed():
            return found(*(self.folder / DATA).glob("*")) if isinstance(found, type) else found

    def _where(self, frames: traceback.StackSummary) -> str:
        lines = [frame.lineno for frame in frames if frame.filename == str(self._file)]
        return f" at line {lines[-1]}" if lines else ""

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this code if it fails or exits, and now and then while it does not return."""
        done, caller = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not done.wait(_SECONDS_BETWEEN_NOTICES):
                where = self._where(traceback.extract_stack(sys._current_frames()[caller]))
                _log.warning("%s is still running%s.", self.title, where)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except (Exception, SystemExit) as error:
            where = self._where(traceback.extract_tb(error.__traceback__))
            raise RejoinderError(f"{self.title} failed{where}: {type(error).__name__}: {error}") from error
        finally:
            done.set()
