"""Supervised training against `Seq2SeqTrainer`, at its default batch of 8, with dropout on."""

from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from benchmarks.bench import Bench, Row, require
from benchmarks.ours import Ours
from benchmarks.stage3 import source_texts
from rejoinder.data.streams import chunks
from rejoinder.policies.losses import Batch, accumulate
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg import objectives

_TURNS, _BATCH = 96, 8


def supervised(bench: Bench) -> Iterator[Row]:
    turns, folder = bench.turns(_TURNS), bench.producer_folder
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    producer = QueryProducer.load(folder, bench.input, dropout=0.0)
    rows = [
        {**tokenizer(text), "labels": list(producer.input.target(turn.queries[0]))}
        for text, turn in zip(source_texts(bench, turns), turns, strict=True)
    ]
    collate = DataCollatorForSeq2Seq(tokenizer, model)
    (update,) = objectives.supervised(False, 0.0, Batch(turns[:_BATCH]), {objectives.PART: producer})
    with torch.no_grad():
        expected = model.eval()(**collate(rows[:_BATCH])).loss
    require(abs(accumulate(producer, update.terms, 4096, "fp32", 0)["loss"] - expected) < 1e-3, "the loss")

    def epoch(learner: Ours, count: int) -> None:
        for batch in chunks(turns[:count], _BATCH):
            learner.step(partial(objectives.supervised, False, 0.0), Batch(batch))

    seconds = {}
    for precision in ("fp32", "bf16"):
        epoch(ours := Ours(bench, precision), _BATCH)
        seconds[precision], _ = bench.time(partial(epoch, ours, _TURNS))
        yield {"way": f"Rejoinder, {precision}", "turns": _TURNS, "seconds": seconds[precision]}
    for name, order in {"Seq2SeqTrainer": "random", "Seq2SeqTrainer, grouped by length": "group_by_length"}.items():
        # Its defaults, but that it saves and prints nothing.
        quiet = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": bench.device == "cpu"}
        arguments = Seq2SeqTrainingArguments(
            str(bench.scratch), num_train_epochs=1, train_sampling_strategy=order, **quiet
        )
        with redirect_stdout(StringIO()):
            theirs, _ = bench.time(Seq2SeqTrainer(model, arguments, collate, rows).train)
        yield {"way": name, "seconds": theirs, "ratio": theirs / seconds["fp32"]}
