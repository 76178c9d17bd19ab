"""A retrieval producer's `model/`: writing it, loading it, and measuring it."""

import logging
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rejoinder.actors.pool import Pool
from rejoinder.actors.weights import Arrays, load_weights
from rejoinder.actors.worker import Part
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.query.memory import Memory
from rejoinder.policies.query.ranker import Ranker
from rejoinder.policies.query.retrieval import RetrievalProducer
from rejoinder.recipes.exports import describe_export
from rejoinder.recipes.pretrained import public_name
from rejoinder.recipes.semidqg.rag.data import read_turns, to_measure
from rejoinder.recipes.semidqg.rag.evaluation import Benchmark
from rejoinder.recipes.semidqg.rag.index import Index
from rejoinder.recipes.semidqg.settings import RagSettings, SemiDqgSettings
from rejoinder.reports.summary import won_and_lost
from rejoinder.runs.cache import Cache
from rejoinder.runs.files import read_arrays, read_json, write_arrays
from rejoinder.runs.job import WEIGHTS, Workers
from rejoinder.scratch import scratch_folder
from rejoinder.search.passages import read_passages
from rejoinder.search.settings import SearchSettings

_ENCODER, _MEMORY = "sentence_encoder", "memory/memory.safetensors"
_CARD = """---
tags: [rejoinder, query-generation]
inference: false
---

# A query producer for retrieval

It turns a conversation into a search query for the index that it was trained on. Rejoinder trained it with SemiDQG.

```python
import rejoinder

query = rejoinder.QueryProducer.load(FOLDER).query([{"role": "user", "content": "How do I renew it?"}])
```

`memory/` holds the titles, the first words and the vectors of that index's passages, and vectors of the logged turns.
Its queries quote those passages. Share it, and show its queries, only where you would share the index and the logs.
"""

_log = logging.getLogger(__name__)


def write_export(
    settings: SemiDqgSettings, encoder: Path, memory: Memory, weights: Arrays, details: dict[str, Any], folder: Path
) -> None:
    shutil.copytree(encoder, folder / _ENCODER)
    write_arrays(folder / _MEMORY, memory.arrays)
    write_arrays(folder / WEIGHTS, weights)
    search = settings.search.model_dump(include={"backend", "query_prompt", "passage_prompt"}) | {
        "model": public_name(settings.search.model)
    }
    describe_export(
        folder, "semidqg", rag=details | settings.rag.model_dump(include={"memory", "reply"}), search=search
    )
    (folder / "README.md").write_text(_CARD, encoding="utf-8")


def _ranker(folder: Path, memory: Memory) -> Ranker:
    load_weights(ranker := Ranker(memory.vectors.shape[1]), read_arrays(folder / WEIGHTS)[0])
    return ranker


def exported_producer(folder: Path, details: Mapping[str, Any]) -> Part:
    memory, own = Part(Memory, read_arrays(folder / _MEMORY)[0]), details["rag"]
    return Part(
        RetrievalProducer,
        Part(_ranker, folder, memory),
        memory,
        Part(SentenceEncoder, folder / _ENCODER),
        own["form"],
        own["abstain_from"],
    )


def evaluate_retrieval(
    folder: Path, details: Mapping[str, Any], pool: Pool, file: str, settings_of: Callable[..., Any]
) -> dict[str, float]:
    """The retriever is the one that the model was trained for, unless `search.*` names another."""
    run, own = folder.parent / "run.json", details["rag"]
    search = read_json(run)["settings"]["search"] if run.exists() and folder.name == "model" else details["search"]
    # The user's own class runs only when the command names it, and never because a model's files do.
    settings = settings_of(
        search=SearchSettings(
            **search | {"function": None, "backend": "bm25"} if search["backend"] == "custom" else search
        )
    )
    if search["backend"] == "custom" and settings.search.backend == "bm25":
        _log.warning(
            "This measures with BM25. For your own retriever, add search.backend=custom search.function=FILE.py:NAME."
        )
    turns, passages = to_measure(read_turns(file, settings.data)), read_passages(settings.search.pages_file)
    with scratch_folder() as scratch:
        assert pool.worker.compute
        workers = Workers(pool, pool, scratch, pool.worker.compute.precision, Cache(20))
        index = Index(
            workers, passages, settings.search, RagSettings(memory=own["memory"], reply=own["reply"]), folder / _ENCODER
        )
        benchmark = Benchmark("evaluated", index, turns, own["least_match"])
        found = pool.run(RetrievalProducer.queries, exported_producer(folder, details), benchmark.turns)
        metrics, rows = benchmark.measure([next(iter(each), "") for each in found])
    for title, examples in won_and_lost(rows, 3).items():
        for row in examples:
            _log.info(
                "%s (%.2f against %.2f): %.150s\n  %.150s",
                title,
                row["mrr"],
                row["simple_mrr"],
                row["history"][-1],
                row["query"],
            )
    return metrics | {
        f"{name}_{key}": each.metrics[key]
        for name, each in benchmark.simple.items()
        for key in ("mrr", "ndcg", "recall")
    }
