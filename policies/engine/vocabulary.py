"""A speaker's tokens. The built-in agent's are learned from its training text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.settings import AgentSettings

START, END = 0, 1
WORD_STARTS = ("Ġ", "▁")
"""How byte-level BPE and SentencePiece spell the space before a word."""
_FILE = "tokenizer.json"


def learn_vocabulary(texts: Iterable[str], settings: AgentSettings, folder: Path) -> None:
    trainer: trainers.Trainer
    common: dict[str, Any] = {"vocab_size": settings.vocabulary, "show_progress": False}
    if settings.closed_vocabulary:
        tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
        trainer = trainers.WordLevelTrainer(special_tokens=["<s>", "</s>", "<unk>"], **common)
    else:
        tokenizer, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, **common)
    if settings.lowercase:
        tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / _FILE))


def for_typed_text(given: Tokenizer) -> Tokenizer:
    """Return a copy of a tokenizer in which a special token that somebody typed, such as "</s>", stays text."""
    tokenizer = Tokenizer.from_str(given.to_str())
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    tokenizer.no_padding()
    special = [each.content for each in tokenizer.get_added_tokens_decoder().values() if each.special]
    if special and isinstance(tokenizer.model, models.Unigram):  # Its own pieces include them, so they are broken up.
        ahead = {text[0]: "|".join(re.escape(each[1:]) for each in special if each[0] == text[0]) for text in special}
        pattern = Regex("|".join(f"{re.escape(first)}(?={rest})" for first, rest in sorted(ahead.items())))
        steps = [tokenizer.pre_tokenizer, pre_tokenizers.Split(pattern, "isolated")]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return tokenizer


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, end: int = END) -> None:
        self.tokenizer, self.end = for_typed_text(tokenizer), end
        self.size: int = self.tokenizer.get_vocab_size()

    @classmethod
    def load(cls, folder: Path) -> Self:
        """What `learn_vocabulary` saved."""
        return cls(Tokenizer.from_file(str(folder / _FILE)))

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's tokens, followed by the end token."""
        return [(*each.ids, self.end) for each in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, outputs: Sequence[Tokens]) -> list[str]:
        """Return each output's text, without any bytes that make no whole character."""
        return [text.replace("\ufffd", "").strip() for text in self.tokenizer.decode_batch(outputs)]

    def pieces(self) -> list[str]:
        return [self.tokenizer.id_to_token(token) or "" for token in range(self.size)]
