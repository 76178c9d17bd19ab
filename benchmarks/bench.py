"""The models, data and clock that all benchmarks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from rejoinder.actors.worker import prepare_process
from rejoinder.data.reading import read_labelled
from rejoinder.data.records import Dialogue, Turn
from rejoinder.data.streams import draw
from rejoinder.data.words import words
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import describe_export, find_export
from rejoinder.recipes.weasul.data import read_conversations

T = TypeVar("T")
Row = dict[str, Any]

_T5_SHAPES = {
    "random:t5-small": {},
    "random:t5-base": {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12},
}
_SECONDS_FOR_REPEATS = 15


def _word_tokenizer(turns: list[Turn], size: int) -> Any:
    """Every id spells its own word, or the candidates of random weights would all be merged into one."""
    seen = dict.fromkeys(word for turn in turns for message in turn.messages for word in words(message.content))
    pieces = [*(f"▁{word}" for word in seen), *(f"▁<{number}>" for number in range(size))]
    vocabulary = ["<pad>", "</s>", "<unk>", "▁", *"▁context ▁user ▁assistant ▁response : , . ? ! '".split(), *pieces]  # noqa: SIM905
    return T5Tokenizer([(piece, -1.0) for piece in list(dict.fromkeys(vocabulary))[:size]], extra_ids=0)


@dataclass
class Bench:
    producer: str
    turns_file: str
    agent: str | None
    dialogues_file: str
    assistant: str
    environment: str
    retrieval: str | None
    device: str
    threads: int
    repeats: int
    scratch: Path

    def __post_init__(self) -> None:
        prepare_process()  # The peers run in this process too, and share its tuned allocator.
        torch.set_num_threads(self.threads)

    @cached_property
    def labelled(self) -> list[Turn]:
        return read_labelled(self.turns_file)

    def turns(self, count: int) -> list[Turn]:
        return list(islice(cycle(draw(self.labelled, count, seed=0)), count))

    def dialogues(self, count: int) -> list[Dialogue]:
        return list(islice(cycle(read_conversations(self.dialogues_file, budget=count)), count))

    @property
    def input(self) -> InputSettings:
        """The paper's budgets. Random weights never end a query, so theirs are cut at a typical length."""
        return InputSettings(query_tokens=6) if self.producer in _T5_SHAPES else InputSettings()

    @cached_property
    def producer_folder(self) -> Path:
        if self.producer not in _T5_SHAPES:
            return find_export(self.producer, "semidqg")[0]
        folder, config = self.scratch / self.producer.partition(":")[2], T5Config(**_T5_SHAPES[self.producer])
        tokenizer = _word_tokenizer(self.labelled, config.vocab_size)
        torch.manual_seed(0)
        config.decoder_start_token_id = config.pad_token_id
        QueryProducer(T5ForConditionalGeneration(config), tokenizer, self.input).save(folder)
        describe_export(folder, "semidqg", input=self.input.model_dump())
        return folder

    def time(self, work: Callable[[], T]) -> tuple[float, T]:
        """The best of a few runs, or one run if it is long, and the last result."""
        seconds: list[float] = []
        while len(seconds) < self.repeats and sum(seconds) < _SECONDS_FOR_REPEATS:
            began = time.perf_counter()
            result = work()
            if self.device == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - began)
        return min(seconds), result


def require(condition: bool, what: str) -> None:
    if not condition:
        raise SystemExit(f"The two sides disagree on {what}, so their times cannot be compared.")
