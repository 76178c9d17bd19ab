"""The user's passages on the runtime: their retriever, and the passages that each turn needs."""

import logging
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rejoinder.actors.sharing import Shared, SharedFolder
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.query.memory import Memory, choose_passages, stretches
from rejoinder.recipes.pretrained import gather_sentence_encoder, model_digest
from rejoinder.recipes.semidqg.rag.data import relevant
from rejoinder.recipes.semidqg.settings import RagSettings
from rejoinder.rewards.retrieval import WANTED, OwnRetriever, by_bm25, by_vectors, reply_passages
from rejoinder.runs.files import read_json
from rejoinder.runs.job import CHUNK, Workers, map_chunks, share_code
from rejoinder.search.lexical import Bm25
from rejoinder.search.passages import Passages
from rejoinder.search.settings import SearchSettings

_log = logging.getLogger(__name__)


class Index:
    def __init__(
        self, workers: Workers, passages: Passages, search: SearchSettings, settings: RagSettings, encoder: Path
    ) -> None:
        """`encoder` is the folder of the producer's own sentence encoder."""
        self.workers, self.passages, self.search, self.settings, self.folder = (
            workers,
            passages,
            search,
            settings,
            encoder,
        )
        self.encoder = Part(SentenceEncoder, SharedFolder(encoder, workers.cluster))
        self.places, self._vectors = {name: at for at, name in enumerate(passages.ids)}, dict[int, np.ndarray]()
        self._indexed: np.ndarray | None = None
        """The dense index, where the producer's own encoder made it."""
        self.retriever, self._found = self._retriever(), {"": list[str]()}

    def share(self, value: Any) -> Shared[Any]:
        return Shared(value, self.workers.on_ray)

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(map(self.passages.whole, range(len(self.places))))

    def embed(self, name: str, encoder: Part, texts: Sequence[str]) -> np.ndarray:
        pool = self.workers.samplers
        return np.array(map_chunks(name, "texts", texts, 2 * CHUNK, pool, lambda _, chunk: pool.submit(encoder, chunk)))

    def _kept(self, encoder: Part, folder: Path, texts: list[str]) -> np.ndarray:
        """Embed passages, or take their vectors from the cache, where any run or evaluation may have left them."""
        inputs = [model_digest(folder), self.workers.precision, encoder.arguments[1:], texts]
        return self.workers.cache.array(inputs, lambda: self.embed("embedding passages", encoder, texts))

    def _retriever(self) -> Part:
        search, workers, ids = self.search, self.workers, self.share(self.passages.ids)
        if search.function:
            return Part(
                OwnRetriever,
                share_code("retriever", search.function, search.data, workers.scratch, workers.cluster),
                ids,
            )
        if search.backend == "bm25":
            return Part(partial, by_bm25, self.share(self.bm25), ids)
        gather_sentence_encoder(search.model, folder := workers.scratch / "retriever")
        config = read_json(folder / "config_sentence_transformers.json")
        prompts, encoder = config.get("prompts") or {}, self.encoder
        before = search.passage_prompt or next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
        if by_dot := config.get("similarity_fn_name") == "dot":
            encoder = Part(SentenceEncoder, SharedFolder(folder, workers.cluster), not by_dot)
        elif model_digest(folder) != model_digest(self.folder):
            encoder = Part(SentenceEncoder, SharedFolder(folder, workers.cluster))
        vectors = self._kept(encoder, folder, [before + self.passages.whole(at) for at in range(len(self.places))])
        self._indexed = vectors if encoder is self.encoder and not before else None
        return Part(
            partial, by_vectors, encoder, search.query_prompt or prompts.get("query") or "", self.share(vectors), ids
        )

    def find(self, queries: Sequence[str]) -> list[list[str]]:
        """Return the ids that the retriever finds. An empty query is not sent, and equal ones are sent once."""
        pool, asked = self.workers.rewards, [query for query in dict.fromkeys(queries) if query not in self._found]
        results = map_chunks(
            "searching", "queries", asked, CHUNK, pool, lambda _, chunk: pool.submit(self.retriever, chunk)
        )
        self._found.update(zip(asked, results, strict=True))
        return [self._found[query] for query in queries]

    def memory(self, turns: Sequence[Turn], limit: int) -> Memory:
        """Return the passages that these turns may need. Their dialogues must be numbers."""
        places, owners = choose_passages(self.bm25, turns, limit)
        if new := [at for at in places.tolist() if at not in self._vectors]:
            cut = [stretches(self.passages.texts[at]) for at in new]
            wholes = (
                self._indexed[new]
                if self._indexed is not None
                else self._kept(self.encoder, self.folder, [*map(self.passages.whole, new)])
            )
            parts = np.split(
                self._kept(self.encoder, self.folder, [text for each in cut for text in each]),
                np.cumsum([*map(len, cut)]),
            )
            self._vectors.update(
                (at, np.vstack([whole, own])) for at, whole, own in zip(new, wholes, parts, strict=False)
            )
        return Memory.of(self.passages, self.bm25, places, owners, [self._vectors[at] for at in places])

    def label(self, turns: Sequence[Turn], memory: Memory | None = None) -> tuple[list[Turn], np.ndarray]:
        """Give each turn its `WANTED` passages, and say how well its reply matches one. A label counts as certain."""
        guesses: list[Any] = []
        if unknown := [turn for turn in turns if relevant(turn) is None]:
            limit = (
                self.settings.memory
                if len(self.places) <= self.settings.memory
                else min(self.settings.memory, 8 * len(unknown))
            )
            memory = memory or self.memory([turn._replace(dialogue=0) for turn in unknown], limit)
            ra = Part(
                partial, reply_passages, Part(Memory, self.share(memory.arrays)), self.encoder, self.settings.reply
            )
            pool = self.workers.samplers
            guesses = map_chunks(
                "reading replies", "turns", unknown, CHUNK, pool, lambda _, chunk: pool.submit(ra, chunk)
            )
        rest, found, matches = iter(guesses), [], []
        for turn in turns:
            if (ids := relevant(turn)) is None:
                match, chances = next(rest)
                wanted = {self.passages.ids[at]: chance for at, chance in chances.items()}
            else:
                wanted = dict.fromkeys(ids, 1 / max(len(ids), 1))
            found.append(turn._replace(extra={**(turn.extra or {}), WANTED: wanted}))
            matches.append(match if ids is None and not turn.queries else np.inf)
        self._check_ids([name for turn in turns for name in relevant(turn) or ()])
        return found, np.array(matches)

    def _check_ids(self, named: Sequence[str]) -> None:
        if missing := [name for name in named if name not in self.places]:
            cause = (
                f"{len(missing):,} of {len(named):,} `relevant` ids are not in search.pages, such as {missing[0]!r}."
            )
            if 2 * len(missing) > len(named):
                raise RejoinderError(cause)
            _log.warning("%s They count as not found.", cause)
