"""Commands that use a trained model."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated, Any

import typer

from rejoinder.cli.options import (
    AnyModel,
    AsJson,
    DataFile,
    Given,
    Model,
    Overrides,
    Precision,
    Reading,
    Seed,
    SettingsFile,
    settings_of,
    use_of,
)
from rejoinder.errors import RejoinderError

_QUERY_CHUNK = 512


def query(
    model: Model,
    data: DataFile,
    overrides: Reading = None,
    top_k: Annotated[int, typer.Option(min=1, max=64, help="Up to this many queries a turn, by beam search.")] = 1,
    next_only: Annotated[
        bool, typer.Option("--next", help="Only for each dialogue's reply that is not yet written.")
    ] = False,
    precision: Precision = "fp32",
) -> None:
    """Write a JSON line of search queries for each assistant turn."""
    from rejoinder.data.reading import dialogues_or_faults, read_dialogues
    from rejoinder.data.streams import chunks, chunks_as_they_come
    from rejoinder.display import print_json
    from rejoinder.recipes.exports import find_export

    find_export(model, "semidqg")
    how, live = settings_of(overrides).data, next_only and data == "-"
    found = dialogues_or_faults(data, how, live) if live else read_dialogues(data, how, awaiting=next_only)
    if data != "-":
        found = chain([next(found)], found)
    from rejoinder import QueryProducer

    producer, failed = QueryProducer.load(model, precision), 0
    for chunk in (chunks_as_they_come if data == "-" else chunks)(_turns(found, next_only, live), _QUERY_CHUNK):
        answers = iter(producer.for_turns([each for each in chunk if not isinstance(each, dict)], top_k))
        for turn in chunk:
            if isinstance(turn, dict):
                failed += 1
                print_json(turn)
            else:
                print_json({"dialogue": turn.dialogue, "turn": turn.position, "queries": next(answers)})
        sys.stdout.flush()
    if failed and not how.skip_bad:
        raise RejoinderError(f"{failed:,} of the lines could not be read. Each got an answer with its `error`.")


def _turns(found: Iterable[Any], next_only: bool, live: bool) -> Iterator[Any]:
    """Yield the turns to answer. A live caller gets a record in the place of a bad line, and so keeps its place."""
    for number, dialogue in enumerate(found):
        try:
            if isinstance(dialogue, RejoinderError):
                raise dialogue
            # A row of a file that has a turn a row is itself a history that awaits its reply.
            yield from [dialogue.next_turn()] if next_only and not dialogue.single_turn else dialogue.turns()
        except RejoinderError as error:
            if not live:
                raise
            yield {"dialogue": number, "turn": None, "queries": [], "error": str(error)}


def serve(
    model: Model,
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no authentication.")] = "127.0.0.1",
    max_bytes: Annotated[int, typer.Option(min=1, help="The largest request.")] = 1_000_000,
    precision: Precision = "fp32",
) -> None:
    """Serve a query producer: POST /query with {"messages": [...]} gives {"queries": [...]}."""
    from rejoinder import serving
    from rejoinder.recipes.exports import find_export

    find_export(model, "semidqg")
    serving.serve(model, host, port, max_bytes, precision)


def simulate(
    model: AnyModel,
    starters: Annotated[str, typer.Argument(metavar="STARTERS", help="Conversations whose openings start new ones.")],
    overrides: Reading = None,
    num_dialogues: Annotated[int | None, typer.Option(min=1, help="Default: one for each starter.")] = None,
    settings: SettingsFile = None,
    seed: Seed = 0,
    precision: Precision = "fp32",
) -> None:
    """Let an agent talk with its simulated user, and write the conversations with their scores."""
    from rejoinder.display import print_json

    for each in use_of(model, "simulate")(model, starters, Given(overrides, settings), num_dialogues, seed, precision):
        print_json(each)


def evaluate(
    model: AnyModel,
    data: DataFile,
    overrides: Reading = None,
    settings: SettingsFile = None,
    as_json: AsJson = False,
    precision: Precision = "fp32",
) -> None:
    """Measure a query producer on turns, with `search.*` for its index, or an agent on conversations."""
    from rejoinder.display import print_figures

    print_figures(use_of(model, "evaluate")(model, data, Given(overrides, settings), precision), as_json)


def chat(
    model: AnyModel,
    overrides: Overrides = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    settings: SettingsFile = None,
    seed: Seed = 0,
    precision: Precision = "fp32",
) -> None:
    """Talk to an agent and see its tool calls or scores, or see a query producer's query at each turn."""
    opening = [{"role": "system", "content": system}] if system else []
    use_of(model, "chat")(model, Given(overrides, settings), opening, seed, precision)
