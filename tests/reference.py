"""Writes the manual's reference from the commands' help, the public docstrings and the settings' documentation.

.venv/bin/python -m tests.reference
"""

import inspect
import json
from pathlib import Path

import typer

import rejoinder
from rejoinder.cli import app
from rejoinder.recipes.catalogue import RECIPES
from rejoinder.settings import flatten, grouped

FILE = Path(__file__).parents[1] / "docs/reference.md"


def _row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(title, rows):
    return ["", f"### {title}", "", _row("Setting", "Default", "Meaning"), "|---|---|---|", *rows] if rows else []


def _commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix} {name}")
            continue
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (
            "",
            f"### `{' '.join([prefix, name, *(each.metavar for each in arguments)])}`",
            "",
            command.help,
            "",
        )
        for each in command.params:
            default = "" if each.default is None or each.default is False else f" Default: {each.default}."
            yield f"- `{each.metavar if each in arguments else each.opts[0]}`: {each.help}{default}"


def _call(name, function):
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"- `{name}{inspect.Signature(plain)}`: {' '.join(function.__doc__.split())}"


def _python():
    yield from ("", "## Python", "", "These are in the package `rejoinder`. A mistake raises its `RejoinderError`.", "")
    yield _call("train", rejoinder.train)
    for kind in (rejoinder.QueryProducer, rejoinder.Assistant, rejoinder.Agent, rejoinder.SearchIndex):
        yield from ("", f"### `{kind.__name__}`", "", kind.__doc__, "")
        methods = {name: getattr(kind, name) for name in vars(kind) if not name.startswith("_")}
        yield from (_call(name, method) for name, method in methods.items() if method.__doc__)


def reference():
    lines = ["# Reference", "", "Made from the source by `python -m tests.reference`.", "", "## Commands"]
    lines += _commands(typer.main.get_command(app), "rejoinder")
    lines += _python()
    rows = {}
    for name, recipe in RECIPES.items():
        defaults = flatten(recipe.settings().model_dump(mode="json"))
        rows[name] = {
            heading: [_row(f"`{key}`", f"`{json.dumps(defaults[key])}`", meaning) for key, meaning in group.items()]
            for heading, group in grouped(recipe.settings, recipe.main_settings).items()
        }
    note = "These defaults hold where a preset gives no other. `rejoinder settings PRESET` shows a preset's."
    lines += ["", "## The main settings", "", note]
    for name, groups in rows.items():
        lines += _table(f"For the recipe `{name}`", groups.pop("The main settings"))
    first, *others = ([row for group in groups.values() for row in group] for groups in rows.values())
    shared = {row for row in first if all(row in each for each in others) and not row.startswith("| `supervised")}
    sections = {"Settings of every recipe": (rows["semidqg"], True)}
    sections |= {f"More settings of `{name}`": (groups, False) for name, groups in rows.items()}
    for title, (groups, wanted) in sections.items():
        lines += ["", f"## {title}"]
        for heading, group in groups.items():
            lines += _table(heading, [row for row in group if (row in shared) == wanted])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    FILE.write_text(reference(), encoding="utf-8")
