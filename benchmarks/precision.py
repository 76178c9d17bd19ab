"""What bf16 and int8 gain and cost in a model that does not learn."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.ours import Ours
from rejoinder.recipes.semidqg.evaluation import Predictor, measure


def precision(bench: Bench) -> Iterator[Row]:
    turns = bench.labelled
    few, queries, favourites = bench.turns(128), {}, {}
    candidates = Ours(bench).beams(few)
    for name in ("fp32", "bf16", "int8"):
        ours = Ours(bench, pool_precision=name)
        ours.score(ours.beams(few[:2]))
        seconds, found = bench.time(partial(Predictor(ours.samplers, ours.model), turns))
        scoring, scored = bench.time(partial(ours.score, candidates))
        queries[name] = [group[0].steps[0].output.text for group in found]
        favourites[name] = np.array([np.argmax([each.reward for each in group]) for group in scored])
        yield {
            "precision": name,
            "queries_per_second": len(turns) / seconds,
            "f1": measure(queries[name], [turn.queries for turn in turns]).metrics["f1"],
            "same_query": fmean(a == b for a, b in zip(queries[name], queries["fp32"], strict=True)),
            "scored_turns_per_second": len(few) / scoring,
            "same_favourite": float((favourites[name] == favourites["fp32"]).mean()),
        }
