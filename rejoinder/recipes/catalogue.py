"""From a preset's name or a YAML file, to a recipe's settings."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rejoinder.errors import RejoinderError
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.runs.settings import RunSettings
from rejoinder.settings import flatten, read_yaml, validate

RECIPES: dict[str, type[RunSettings]] = {"semidqg": SemiDqgSettings, "weasul": WeaSuLSettings}
PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "presets").glob("*.yaml"))}


def _read(source: str, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Dotted keys. A file may start from a preset, or from another file, with `preset:`."""
    path = PRESETS.get(source) or (chain[-1].parent if chain else Path()) / Path(source).expanduser()
    if not path.is_file():
        near = difflib.get_close_matches(source, PRESETS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The presets are {', '.join(PRESETS)}."
        raise RejoinderError(f"`{source}` is neither a preset nor a file. {hint}")
    if path.resolve() in chain:
        raise RejoinderError(f"{source} starts from itself.")
    flat = flatten(read_yaml(path))
    parent = flat.pop("preset", None)
    return (_read(str(parent), (*chain, path.resolve())) if parent else {}) | flat


def load_settings(source: str, overrides: Mapping[str, Any]) -> RunSettings:
    flat = _read(source) | flatten(overrides)
    if (recipe := str(flat.get("recipe"))) not in RECIPES:
        raise RejoinderError(f"{source} needs `preset:` to start from, or `recipe:` with {' or '.join(RECIPES)}.")
    return validate(RECIPES[recipe], flat)
