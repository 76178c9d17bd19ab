"""Python that the user wrote: which files it needs, loading it, and naming it when it fails."""

import ast
import asyncio
import hashlib
import importlib.util
import inspect
import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from rejoinder.data.files import File, digest
from rejoinder.errors import RejoinderError

CODE, DATA = "code", "data"
"""The folders that actors are sent: the user's files, and what their class is given."""
OBJECTS: dict[str, Any] = {}
"""The Python objects that were given in the place of a `file.py:name`, by the names that settings know them by."""
MODULES: set[str] = set()
"""The user's modules that this process holds, which workers on other machines could not import."""

_SECONDS_BETWEEN_NOTICES = 60.0
_CALLS_AT_ONCE = 16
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


def name_object(value: Any, setting: str) -> str:
    """Keep a Python object that stands in the place of a `file.py:name`, and return the name to find it by."""
    own = getattr(value, "__name__", None) or getattr(value, "name", None) or type(value).__name__
    name = f"python:{own} as {setting}"
    OBJECTS[name] = value
    module = inspect.getmodule(getattr(value, "train", value))
    if module and not re.search("site-packages|dist-packages", getattr(module, "__file__", None) or "site-packages"):
        MODULES.update({module.__name__} - {"__main__"} if module.__name__.split(".")[0] != "rejoinder" else ())
    return name


def short_name(name: str) -> str:
    """Return the function's or the class's own name, in lower case."""
    return re.sub(r"\W", "", name.rpartition(":")[2].split(" as ")[0]).lower()


class UserCode:
    def __init__(self, kind: str, name: str, folder: Path | None = None, given: Any = None) -> None:
        """`name` is `file.py:name`, or that of the `given` object. A worker's `folder` holds `CODE` and `DATA`."""
        self.title, self._given, self.data = f"The {kind} {name}", given, [*(folder / DATA).glob("*")] if folder else []
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        file, _, self._name = name.rpartition(":")
        self._file = folder / CODE / Path(file).name if folder else Path(file).expanduser().absolute()

    def load(self) -> Any:
        """Run the file, and return what it names."""
        if self._given is not None:
            return self._given
        beside = {
            each.relative_to(self._file.parent).parts[0].removesuffix(".py") for each in with_imports(self._file)[1:]
        }
        for name in [name for name in sys.modules if name.split(".")[0] in beside]:
            del sys.modules[name]  # An earlier run in this process may have imported it before it was edited.
        sys.path.insert(0, str(self._file.parent))
        with self.blamed():
            spec = importlib.util.spec_from_file_location(f"rejoinder_user_{self._file.stem}", self._file)
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            MODULES.update(beside, [spec.name])
            return getattr(module, self._name)

    def instance(self) -> Any:
        """Return the function, or an object of the class, which is given the path of the user's data."""
        found = self.load()
        with self.blamed():
            return found(*self.data) if isinstance(found, type) else found

    def each(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call the user's function with each tuple, on copies that it may change. An async one runs concurrently."""
        found = [function(*deepcopy(arguments)) for arguments in calls]
        if not any(map(inspect.iscoroutine, found)):
            return found

        async def together() -> list[Any]:
            room = asyncio.Semaphore(_CALLS_AT_ONCE)

            async def one(waiting: Any) -> Any:
                async with room:
                    return await waiting

            return await asyncio.gather(*map(one, found))

        with ThreadPoolExecutor(1) as thread:  # A notebook's own loop is already running in this one.
            return thread.submit(lambda: self._runner.run(together())).result()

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


def existing(name: str) -> Path:
    if not (path := Path(name).expanduser()).exists():
        cause = "that is a Python object, so give it to `rejoinder.train` again" if name == "python" else "no such file"
        raise RejoinderError(f"{name}: {cause}.")
    return path.absolute()


def code_digest(name: str) -> str:
    """Hash a `file.py:name` with the files that it imports, or a Python object's source where that can be found."""
    if name not in OBJECTS:
        file, _, inner = name.rpartition(":")
        return f"{digest([File(file, str(each)) for each in with_imports(existing(file))])}:{inner}"
    with suppress(OSError, TypeError):
        name = inspect.getsource(OBJECTS[name])
    return hashlib.sha256(name.encode()).hexdigest()


def gather_code(name: str, data: str | None, folder: Path) -> Path:
    """Copy the user's files into a new folder with a link to their data, and return that folder."""
    (folder / DATA).mkdir(parents=True)
    for source in [] if name in OBJECTS else with_imports(file := existing(name.rpartition(":")[0])):
        (copy := folder / CODE / source.relative_to(file.parent)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())
    if data:
        (folder / DATA / (path := existing(data)).name).symlink_to(path)
    return folder
