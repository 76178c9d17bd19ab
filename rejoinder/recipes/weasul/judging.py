"""The judge's folder: made once, and then only read."""

import logging
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from rejoinder.actors.worker import Part
from rejoinder.data.files import File, digest
from rejoinder.data.records import Dialogue
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.batching import score_in_batches
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.engine.language_models import is_causal, load_model, load_tokenizer, token_policy
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.recipes.exports import local_pool
from rejoinder.recipes.pretrained import gather_language_model, gather_sentence_encoder, public_name
from rejoinder.rewards.judge import Judge
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.files import FORMAT, check_format, read_arrays, replacing, write_arrays
from rejoinder.scratch import scratch_folder

_FILE = "judge.safetensors"
_FEWEST_DIALOGUES, _MOST_DIALOGUES = 20, 5000
_LONGEST = 64
"""Tokens of a reply that the language model reads."""
_log = logging.getLogger(__name__)


class _LanguageModel(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model, self.tokenizer = load_model(folder), load_tokenizer(folder)
        self.score = token_policy(self.model, _LONGEST).score

    def cost(self, states: Sequence[Tokens], outputs: Sequence[Sequence[Tokens]]) -> int:
        return 4 * len(outputs[0][0])  # Small batches of like length, since they are padded.

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        rows = self.tokenizer([f" {text}" for text in texts], add_special_tokens=False)["input_ids"]
        return [tuple(row[:_LONGEST]) or (self.tokenizer.eos_token_id,) for row in rows]

    def forward(self, texts: Sequence[str]) -> list[tuple[Tokens, float]]:
        if not texts:
            return []
        rows, start = self.tokenize(texts), (self.tokenizer.eos_token_id,)
        return list(
            zip(rows, score_in_batches(self, [start] * len(rows), [[row] for row in rows]).tolist(), strict=True)
        )


def _open(folder: Path, weights: dict[str, Any], precision: str) -> tuple[Judge, _LanguageModel]:
    pool, model = local_pool(precision), Part(_LanguageModel, folder / "language_model")
    embed = partial(pool.run, Part(SentenceEncoder, folder / "sentence_encoder"))
    return Judge(embed, partial(pool.run, model), weights), pool.worker.get(model)


class FrozenJudge:
    def __init__(
        self, settings: JudgeSettings, folder: Path, dialogues: Callable[[], Sequence[Dialogue]], precision: str
    ) -> None:
        """`dialogues` is called only if there is no judge in the folder yet."""
        if not (folder / _FILE).exists():
            _make(settings, folder, dialogues(), precision)
        weights, notes = read_arrays(folder / _FILE)
        check_format(notes, folder)
        self.score = _open(folder, weights, precision)[0]
        self.margin: float = notes["margin"]
        self.description = {"id": digest([File(_FILE, str(folder / _FILE))])[:12], **notes}


def _make(settings: JudgeSettings, folder: Path, dialogues: Sequence[Dialogue], precision: str) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RejoinderError(f"{folder} is not empty, and is not a judge. Choose another judge.folder.")
    if len(dialogues) < _FEWEST_DIALOGUES:
        raise RejoinderError(f"A judge needs {_FEWEST_DIALOGUES} dialogues, and has {len(dialogues)}. Set judge.data.")
    texts = [[message.text for message in each.messages] for each in dialogues[:_MOST_DIALOGUES]]
    _log.info("Training a judge on %d dialogues, to be kept in %s", len(texts), folder)
    with replacing(folder) as draft, scratch_folder() as scratch:
        gather_language_model(settings.language_model, links := scratch / "model")
        if not is_causal(links):
            raise RejoinderError(f"judge.language_model must be causal, and `{settings.language_model}` is not.")
        shutil.copytree(links, draft / "language_model")
        gather_sentence_encoder(settings.sentence_encoder, draft / "sentence_encoder")
        judge, model = _open(draft, {}, precision)
        check = judge.fit(texts, model.tokenize, len(model.tokenizer))
        models = {name: public_name(getattr(settings, name)) for name in ("sentence_encoder", "language_model")}
        notes = {"format": FORMAT, **models, "margin": settings.margin, "dialogues": len(texts), "check": check}
        write_arrays(draft / _FILE, {name: array.copy() for name, array in judge.weights.items()}, notes)
