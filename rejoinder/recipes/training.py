"""`train`: check all that can be checked cheaply, then open the run and the runtime, and follow the recipe."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rejoinder.data.files import File, digest, find_files
from rejoinder.errors import RejoinderError
from rejoinder.recipes.catalogue import Recipe, find_recipe, load_settings
from rejoinder.recipes.pretrained import folder_digest, model_digest
from rejoinder.reports.page import write_report
from rejoinder.runs.folder import open_run
from rejoinder.runs.interrupts import Interrupts
from rejoinder.runs.settings import RunSettings
from rejoinder.runs.trackers import require_trackers
from rejoinder.scratch import scratch_folder
from rejoinder.settings import flatten
from rejoinder.user_code import code_digest, existing

if TYPE_CHECKING:
    from rejoinder.actors.runtime import Runtime
    from rejoinder.runs.job import Observer

_RECORDS = ("data.train", "data.valid", "data.test", "data.unlabeled", "data.pretrain", "search.pages")


def train(
    preset: str | PathLike[str] | Recipe,
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | PathLike[str],
    local: bool = False,
    address: str | None = None,
) -> dict[str, Any]:
    """Train or resume a run, and return its summary.

    `settings` has dotted keys, as on the command line. A list of records may stand for a data file, and a Python
    object for a `file.py:name`.
    """
    with scratch_folder() as scratch:
        flat = {
            key: as_file(key, value, scratch) if key in _RECORDS else value
            for key, value in flatten(settings or {}).items()
        }
        return train_with(load_settings(preset, flat), str(out), local, address)


def as_file(name: str, records: Any, folder: Path) -> Any:
    """Return the path of a new file of these records. What already names a file is returned as it is."""
    if records is None or isinstance(records, str | PathLike):
        return records and str(records)
    with (file := folder / f"{name}.jsonl").open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(each, ensure_ascii=False, default=str) + "\n" for each in records)
    return str(file)


def train_with(settings: RunSettings, out: str, local: bool, address: str | None) -> dict[str, Any]:
    if local and address:
        raise RejoinderError("Give --local or --address, not both.")

    def runtime() -> AbstractContextManager["Runtime"]:
        from rejoinder.actors.runtime import open_runtime

        return open_runtime(settings.resources, local, address)

    return execute(settings, out, runtime)


def read_inputs(settings: RunSettings) -> tuple[Any, dict[str, str]]:
    """The recipe's data, and a hash of each file."""
    flat = flatten(settings.model_dump())
    inputs = {key: find_files(flat[key]) for key in settings.FILES if flat.get(key)}
    for key, files in inputs.items():
        if not all(file.repeatable for file in files):
            raise RejoinderError(f"{key} must be a file, not a pipe: a run reads it again when it resumes.")
    folders = {key: Path(flat[key]).expanduser() for key in settings.MODELS if flat.get(key)}
    digests = {key: model_digest(folder) for key, folder in folders.items() if folder.is_dir()}
    for key in settings.CODE:
        if names := [name for name in ([flat[key]] if isinstance(flat[key], str) else flat[key] or ()) if ":" in name]:
            digests[key] = " ".join(map(code_digest, names))
    for key, path in ((key, existing(flat[key])) for key in settings.CODE_DATA if flat[key]):
        digests[key] = folder_digest(path) if path.is_dir() else digest([File(flat[key], str(path))])
    return find_recipe(settings.recipe).read(settings), {key: digest(files) for key, files in inputs.items()} | digests


def execute(
    settings: RunSettings,
    out: str,
    open_runtime: Callable[[], AbstractContextManager["Runtime"]],
    observe: "Observer | None" = None,
    watched: str = "",
) -> dict[str, Any]:
    require_trackers(settings.resources.trackers)
    data, digests = read_inputs(settings)
    with open_run(out, settings, digests) as run:
        if unfinished := not run.summary["finished"]:
            if run.settings != settings:  # An earlier release began the run.
                settings, data = run.settings, read_inputs(run.settings)[0]
            # Ray sets its own handler for SIGTERM as it starts, so ours comes after.
            with open_runtime() as runtime, Interrupts() as interrupts, scratch_folder() as scratch:
                from rejoinder.runs.job import Job

                recipe = find_recipe(settings.recipe)
                run.summary["headlines"] = list(recipe.headlines)
                recipe.train(Job(run, runtime, interrupts, scratch, observe, watched), settings, data)
        if unfinished or not (run.folder / "report.html").exists():
            write_report(run.folder / "report.html", [run.folder])
            run.sync()
        return run.summary
