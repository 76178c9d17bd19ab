"""The judge's folder: made once, and then only read."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from rejoinder.actors.worker import Seat, Worker
from rejoinder.data.files import File, digest
from rejoinder.errors import RejoinderError
from rejoinder.policies.batching import score_in_batches
from rejoinder.policies.interface import Tokens
from rejoinder.policies.language_models import is_causal, load_model, load_tokenizer, token_policy
from rejoinder.policies.sentences import SentenceEncoder
from rejoinder.recipes.exports import whole_machine
from rejoinder.recipes.pretrained import gather_language_model, gather_sentence_encoder, public_name
from rejoinder.recipes.weasul.data import Messages
from rejoinder.rewards.judge import Judge
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.files import FORMAT, check_format, read_arrays, replacing, write_arrays
from rejoinder.scratch import scratch_folder

_FILE = "judge.safetensors"
_FEWEST_DIALOGUES, _MOST_DIALOGUES = 20, 5000
_LONGEST = 64
"""Tokens of a reply that the language model reads."""
_log = logging.getLogger(__name__)


class _Readers(Worker):
    """The judge's two pretrained models."""

    def __init__(self, seat: Seat, folder: Path) -> None:
        super().__init__(seat)
        self.embed = SentenceEncoder(folder / "sentence_encoder", self.device, seat.precision)
        self.model, self.tokenizer = load_model(folder / "language_model"), load_tokenizer(folder / "language_model")
        self.policy = token_policy(self.model, _LONGEST)
        self.place(self.model)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        rows = self.tokenizer([f" {text}" for text in texts], add_special_tokens=False)["input_ids"]
        return [tuple(row[:_LONGEST]) or (self.tokenizer.eos_token_id,) for row in rows]

    def _likelihoods(self, texts: Sequence[str]) -> list[tuple[Tokens, float]]:
        rows, start = self.tokenize(texts), (self.tokenizer.eos_token_id,)
        costs = [4 * len(row) for row in rows]  # Small batches of like length, since they are padded.
        scores = score_in_batches(self.policy, [start] * len(rows), [[row] for row in rows], costs, self.device)
        return list(zip(rows, scores.tolist(), strict=True))

    def likelihoods(self, texts: Sequence[str]) -> list[tuple[Tokens, float]]:
        return self.call(_Readers._likelihoods, texts) if texts else []


class FrozenJudge:
    def __init__(
        self, settings: JudgeSettings, folder: Path, dialogues: Callable[[], Sequence[Messages]], precision: str
    ) -> None:
        """`dialogues` is called only if there is no judge in the folder yet."""
        seat = whole_machine(precision)
        if not (folder / _FILE).exists():
            _make(settings, folder, dialogues(), seat)
        weights, notes = read_arrays(folder / _FILE)
        check_format(notes, folder)
        readers = _Readers(seat, folder)
        self.score, self.embed = Judge(readers.embed, readers.likelihoods, weights), readers.embed
        self.margin: float = notes["margin"]
        self.description = {"id": digest([File(_FILE, str(folder / _FILE))])[:12], **notes}


def _make(settings: JudgeSettings, folder: Path, dialogues: Sequence[Messages], seat: Seat) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RejoinderError(f"{folder} is not empty, and is not a judge. Choose another judge.folder.")
    if len(dialogues) < _FEWEST_DIALOGUES:
        raise RejoinderError(f"A judge needs {_FEWEST_DIALOGUES} dialogues, and has {len(dialogues)}. Set judge.data.")
    texts = [[message.content for message in messages] for messages in dialogues[:_MOST_DIALOGUES]]
    _log.info("Training a judge on %d dialogues, to be kept in %s", len(texts), folder)
    with replacing(folder) as draft, scratch_folder() as scratch, torch.no_grad():
        gather_language_model(settings.language_model, links := scratch / "model")
        if not is_causal(links):
            raise RejoinderError(f"judge.language_model must be causal, and `{settings.language_model}` is not.")
        shutil.copytree(links, draft / "language_model")
        gather_sentence_encoder(settings.sentence_encoder, draft / "sentence_encoder")
        readers = _Readers(seat, draft)
        judge = Judge(readers.embed, readers.likelihoods, {})
        check = judge.fit(texts, readers.tokenize, len(readers.tokenizer))
        models = {name: public_name(getattr(settings, name)) for name in ("sentence_encoder", "language_model")}
        notes = {"format": FORMAT, **models, "margin": settings.margin, "dialogues": len(texts), "check": check}
        write_arrays(draft / _FILE, {name: array.copy() for name, array in judge.weights.items()}, notes)
