"""The file that says what an exported model is, and how to feed it."""

import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rejoinder.errors import RejoinderError
from rejoinder.recipes.catalogue import RECIPES, Recipe
from rejoinder.runs.files import FORMAT, check_format, read_json, write_json
from rejoinder.runs.migration import export_details

if TYPE_CHECKING:
    from rejoinder.actors.pool import Pool

_FILE = "rejoinder.json"
_PRECISIONS = ("fp32", "bf16", "int8", "auto")


def describe_export(folder: Path, recipe: str, **details: Any) -> None:
    write_json(folder / _FILE, {"format": FORMAT, "recipe": recipe, **details})


def is_plain_model(path: str | PathLike[str]) -> bool:
    """Return whether this names a Hugging Face model, by its folder or as OWNER/NAME, and not one of our exports."""
    given = Path(path).expanduser()
    if given.exists():
        return (given / "config.json").is_file() and not (given / _FILE).exists()
    return bool(re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", str(path))) and not given.parent.exists()


def recipe_of(model: str) -> Recipe:
    return RECIPES["agent" if is_plain_model(model) else find_export(model)[1]["recipe"]]


def find_export(path: str | PathLike[str], recipe: str | None = None) -> tuple[Path, dict[str, Any]]:
    """The model's folder and its description, given that folder or its run's."""
    given = Path(path).expanduser()
    for folder in (given, given / "model"):
        if (folder / _FILE).is_file():
            details = read_json(folder / _FILE)
            check_format(details, folder, "recipe")
            if recipe and details["recipe"] != recipe:
                raise RejoinderError(
                    f"{path} is {RECIPES[details['recipe']].product}, and this needs {RECIPES[recipe].product}."
                )
            return folder, export_details(details)
    if (given / "run.json").exists():
        raise RejoinderError(
            f"The run in {path} has no model/ yet. Its train command finishes it, or exports it again."
        )
    raise RejoinderError(f"{path} is not a model that Rejoinder trained. Give a run's folder, or its model/.")


def local_pool(precision: str, threads: int | None = None) -> "Pool":
    """Return a worker in this process, for a model that is in use outside any run."""
    if precision not in _PRECISIONS:
        raise RejoinderError(f"The precision must be one of {', '.join(_PRECISIONS)}, not `{precision}`.")
    import torch

    from rejoinder.actors.pool import Pool
    from rejoinder.actors.worker import Compute, Worker

    return Pool(
        Worker(Compute("cuda" if torch.cuda.is_available() else "cpu", threads or torch.get_num_threads(), precision))
    )


def card_task(causal: bool) -> str:
    """Return the line of a model card's header that names its task. No pipeline runs a sequence-to-sequence model."""
    return "pipeline_tag: text-generation" if causal else "inference: false"
