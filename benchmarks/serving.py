"""The time of one query through `rejoinder serve`, for a retrieval producer and for a language model."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from statistics import median

import requests

import rejoinder
from benchmarks.bench import Bench, Row
from rejoinder.data.records import Turn
from rejoinder.data.settings import ReadSettings
from rejoinder.data.streams import draw
from rejoinder.recipes.semidqg.rag.data import read_turns

_TURNS = 100


def _median_seconds(model: str, turns: Sequence[Turn], threads: int) -> float:
    command = [sys.executable, "-m", "rejoinder", "serve", model, "--port", "0"]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server,
        requests.Session() as client,
    ):
        try:
            assert server.stderr
            url, seconds = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line))), []
            client.trust_env = False
            for turn in turns:
                began = time.perf_counter()
                client.post(f"{url}/query", json={"messages": turn.entries()}).raise_for_status()
                seconds.append(time.perf_counter() - began)
            return median(seconds)
        finally:
            server.terminate()


def serve(bench: Bench) -> Iterator[Row]:
    if not (run := bench.retrieval):
        rejoinder.train("semidqg-rag-demo", out=(run := str(bench.scratch / "rag")), local=True)
    turns = draw(read_turns(bench.turns_file, ReadSettings()), _TURNS, seed=0)
    ours, theirs = (_median_seconds(model, turns, bench.threads) for model in (run, str(bench.producer_folder)))
    yield {"way": "a retrieval producer", "turns": len(turns), "median_seconds": ours}
    yield {"way": "a language model", "median_seconds": theirs, "ratio": theirs / ours}
