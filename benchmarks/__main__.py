"""python -m benchmarks [NAME ...] [--json]"""

import os
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from rejoinder.display import print_json, print_table

_BENCHMARKS = {
    "stage3": "stage3",
    "beams": "stage3",
    "supervised": "supervised",
    "self_play": "self_play",
    "self_play_paper": "self_play",
    "chat_step": "chat_step",
    "conversations": "conversations",
    "serve": "serving",
    "ray": "runtime",
    "samplers": "runtime",
    "phases": "phases",
    "precision": "precision",
    "interfaces": "interfaces",
    "scaling": "interfaces",
}


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(_BENCHMARKS)}.")] = None,
    producer: Annotated[
        str, typer.Option(help="A SemiDQG run, or random:t5-small or random:t5-base.")
    ] = "random:t5-small",
    turns: Annotated[str, typer.Option(help="Labelled turns.")] = "sample:queries_train",
    agent: Annotated[
        str | None, typer.Option(help="A WeaSuL run. Default: random weights at weasul-cpu's size.")
    ] = None,
    dialogues: Annotated[str, typer.Option(help="Conversations.")] = "sample:chat_train",
    assistant: Annotated[
        str, typer.Option(help="An assistant's run, or a chat model.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    environment: Annotated[
        str, typer.Option(help="Its preset or file of settings, and then any KEY=VALUE. It plays `data.test`.")
    ] = "agent-demo",
    retrieval: Annotated[str | None, typer.Option(help="A `rag` run, for `serve`. Default: one on the sample.")] = None,
    device: str = "cpu",
    threads: int = 1,
    repeats: Annotated[int, typer.Option(min=1, help="Each time is the best of up to this many.")] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="A JSON line for each row.")] = False,
) -> None:
    if unknown := set(names or ()) - _BENCHMARKS.keys():
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(_BENCHMARKS)}")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", HF_HUB_DISABLE_PROGRESS_BARS="1")
    from benchmarks.bench import Bench

    with tempfile.TemporaryDirectory(prefix="rejoinder-") as scratch:
        bench = Bench(
            producer,
            turns,
            agent,
            dialogues,
            assistant,
            environment,
            retrieval,
            device,
            threads,
            repeats,
            Path(scratch),
        )
        for name in names or _BENCHMARKS:
            rows = list(getattr(import_module(f"benchmarks.{_BENCHMARKS[name]}"), name)(bench))
            if as_json:
                for row in rows:
                    print_json({"benchmark": name, **row})
            else:
                columns = list(dict.fromkeys(column for row in rows for column in row))
                print(f"\n{name}")
                print_table(columns, [[row.get(column) for column in columns] for row in rows])


typer.run(main)
