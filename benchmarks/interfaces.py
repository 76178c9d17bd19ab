"""Each command and the Python API on few and many inputs, and how time and memory grow with the data."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch

import rejoinder
from benchmarks.bench import Bench, Row
from benchmarks.commands import as_record, run, write_chat
from benchmarks.self_play import agent_folder

_SIZES = (1, 100, 10_000)
_DAILYDIALOG = 11_118


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def interfaces(bench: Bench) -> Iterator[Row]:
    """Seconds, with every core. An input is one turn to answer, or for `simulate` one dialogue to play."""
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    producer, agent, command = bench.producer_folder, agent_folder(bench), partial(run, bench.scratch)
    loaded = rejoinder.QueryProducer.load(producer), rejoinder.Agent.load(agent)
    table: dict[str, Row] = {"--help": {"1": command("--help").seconds}}
    for size in _SIZES:
        turns, dialogues = bench.turns(size), bench.dialogues(size)
        # Only the last turn of each conversation is labelled or asked for.
        histories = [[message._replace(queries=None) for message in turn.history()] for turn in turns]
        asked = write_chat(bench.scratch / "asked.jsonl", histories)
        labelled = write_chat(
            bench.scratch / "labelled.jsonl",
            ([*h, t.messages[t.position]] for h, t in zip(histories, turns, strict=True)),
        )
        exchanges = write_chat(
            bench.scratch / "exchanges.jsonl", (d.messages[: d.opening().position + 1] for d in dialogues)
        )
        works: dict[str, Callable[[], Any]] = {
            "data stats": partial(command, "data", "stats", labelled),
            "query": partial(command, "query", producer, asked, "--next"),
            "evaluate, a query producer": partial(command, "evaluate", producer, labelled),
            "simulate": partial(command, "simulate", agent, exchanges),
            "evaluate, an agent": partial(command, "evaluate", agent, exchanges),
            "QueryProducer.queries": partial(
                loaded[0].queries, [as_record(history)["messages"] for history in histories]
            ),
            "Agent.replies": partial(
                loaded[1].replies, [as_record(d.opening().history())["messages"] for d in dialogues]
            ),
        }
        for name, work in works.items():
            in_process = name[0].isupper() and size < _SIZES[-1]
            table.setdefault(name, {})[str(size)] = bench.time(work)[0] if in_process else _seconds(work)
    torch.set_num_threads(bench.threads)
    return ({"interface": name, **row} for name, row in table.items())


def scaling(bench: Bench) -> Iterator[Row]:
    producer, command, file = bench.producer_folder, partial(run, bench.scratch), bench.scratch / "many.jsonl"
    dialogues = [each.messages for each in bench.dialogues(_DAILYDIALOG)]
    for times in (1, 10):
        cost = command("data", "stats", write_chat(file, dialogues, times))
        yield {"work": "data stats, dialogues", "size": times * len(dialogues), **cost._asdict()}
    for length in (1000, 4000):
        one_dialogue = list(chain.from_iterable(each[: len(each) // 2 * 2] for each in dialogues))[:length]
        cost = command("query", producer, write_chat(file, [one_dialogue]), "--precision", "auto")
        yield {"work": "query, utterances in one dialogue", "size": length, **cost._asdict()}
    few = write_chat(bench.scratch / "few.jsonl", (turn.messages[: turn.position + 1] for turn in bench.turns(16)))
    for times in (2, 200):
        write_chat(file, dialogues[:10_000], times)
        cost = command("query", producer, file, "--precision", "auto", lines=times * 5 + 1000)
        yield {"work": f"query's first {times * 5 + 1000:,} lines, dialogues", "size": times * 10_000, **cost._asdict()}
        settings = f"model={producer} data.train={few} data.valid={few} data.unlabeled={file} supervised.epochs=1 "
        settings += "data.drop_leaks=false "
        settings += "pseudo_label.turns=32 reinforce.turns=32 supervised.min_steps=0 resources.cache_gb=0"
        cost = command("train", "semidqg-cpu", *settings.split(), "--local", "--out", bench.scratch / f"budget-{times}")
        yield {"work": "train with a budget of turns, dialogues", "size": times * 10_000, **cost._asdict()}
