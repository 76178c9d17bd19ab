"""`train`: check all that can be checked cheaply, then open the run and the runtime, and follow the recipe."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from rejoinder.data.reading import file_digest, locate
from rejoinder.errors import RejoinderError
from rejoinder.recipes.catalogue import load_settings
from rejoinder.runs.folder import open_run
from rejoinder.runs.interrupts import Interrupts
from rejoinder.runs.settings import RunSettings
from rejoinder.settings import flatten

if TYPE_CHECKING:
    from rejoinder.actors.runtime import Runtime
    from rejoinder.runs.job import Observer

_FILES = ("data.train", "data.unlabeled", "data.pretrain", "data.valid", "data.test")


def train(
    preset: str | PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | PathLike[str],
    local: bool = False,
    address: str | None = None,
) -> dict[str, Any]:
    """Train or resume a run, and return its summary. `settings` has dotted keys, as on the command line."""
    if local and address:
        raise RejoinderError("Give --local or --address, not both.")
    resolved = load_settings(str(preset), settings or {})

    def runtime() -> AbstractContextManager["Runtime"]:
        from rejoinder.actors.runtime import open_runtime

        return open_runtime(resolved.resources, local, address)

    return execute(resolved, str(out), runtime)


def read_inputs(settings: RunSettings) -> tuple[Any, dict[str, str]]:
    """The recipe's data, and a hash of each file."""
    flat = flatten(settings.model_dump())
    for key in ("data.train", "data.valid"):
        if not flat[key]:
            raise RejoinderError(f"This needs a file for {key}. Add {key}=FILE.")
    paths = {key: locate(flat[key]) for key in _FILES if flat.get(key)}
    for key, path in paths.items():
        if not path.is_file():
            raise RejoinderError(f"{key} must be a file, not a pipe: a run reads it again when it resumes.")
    data = import_module(f"rejoinder.recipes.{settings.recipe}.data").read(settings)
    return data, {key: file_digest(path) for key, path in paths.items()}


def execute(
    settings: RunSettings,
    out: str,
    open_runtime: Callable[[], AbstractContextManager["Runtime"]],
    observe: "Observer | None" = None,
) -> dict[str, Any]:
    data, digests = read_inputs(settings)
    with open_run(out, settings, digests) as run:
        if not run.summary["finished"]:
            # Ray sets its own handler for SIGTERM as it starts, so ours comes after.
            with open_runtime() as runtime, Interrupts() as interrupts:
                from rejoinder.runs.job import Job

                recipe = import_module(f"rejoinder.recipes.{settings.recipe}.recipe")
                recipe.train(Job(run, runtime, interrupts, observe), settings, data)
        return run.summary
