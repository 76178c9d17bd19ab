"""Commands on data files."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rejoinder.cli.options import AsJson, DataFile, Reading, settings_of
from rejoinder.errors import RejoinderError


def stats(
    file: DataFile,
    overrides: Reading = None,
    against: Annotated[str | None, typer.Option(help="A training file. Count the dialogues that it also has.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="Show what this model's tokenizer, under `input.*`, truncates or cannot represent."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Count a file's dialogues, utterances, turns and queries, and give their lengths."""
    from rejoinder.data.files import find_files
    from rejoinder.data.leaks import Seen
    from rejoinder.data.reading import read_dialogues
    from rejoinder.data.stats import count
    from rejoinder.display import print_figures

    groups = {}
    if model:
        from rejoinder.recipes.catalogue import load_settings

        if not all(each.repeatable for each in find_files(file)):
            raise RejoinderError("With --model the data is read twice, so it must be a file and not a pipe.")
        groups["input"] = dict(load_settings("semidqg-cpu", {}))["input"]
    settings = settings_of(overrides, **groups)
    training = Seen(each.messages for each in read_dialogues(against, settings.data)) if against else None
    figures: dict[str, Any] = count(read_dialogues(file, settings.data), training)
    if model:
        from rejoinder.recipes.pretrained import fetch_tokenizer
        from rejoinder.recipes.semidqg.coverage import describe

        turns = (turn for each in read_dialogues(file, settings.data, again=True) for turn in each.turns())
        figures |= describe(fetch_tokenizer(model), settings.input, turns)
    print_figures(figures, as_json)


def convert(
    file: DataFile,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new .jsonl file, or - for standard output.")],
    overrides: Reading = None,
) -> None:
    """Write a file of any format in the chat format."""
    from rejoinder.data.formats.chat import as_chat
    from rejoinder.data.reading import read_dialogues
    from rejoinder.display import json_line
    from rejoinder.runs.files import replacing

    lines = (json_line(as_chat(each)) + "\n" for each in read_dialogues(file, settings_of(overrides).data))
    if out == "-":
        sys.stdout.writelines(lines)
        return
    if (path := Path(out).expanduser()).exists():
        raise RejoinderError(f"{out} exists already. Choose another name, or remove it.")
    if "://" in out or path.suffix.lower() in (".gz", ".csv", ".tsv", ".parquet"):
        raise RejoinderError("OUT is a plain file of JSON lines on this machine. Name it .jsonl.")
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as stream:
        stream.writelines(lines)
