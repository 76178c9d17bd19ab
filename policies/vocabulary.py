"""The dialogue agent's tokens: byte-level BPE, learned from its training text."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from rejoinder.policies.interface import Tokens
from rejoinder.policies.settings import AgentSettings

START, END = 0, 1
WORD_START = "Ġ"
"""How byte-level BPE spells the space before a word."""
_FILE = "tokenizer.json"


def learn_vocabulary(texts: Iterable[str], settings: AgentSettings, folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    if settings.lowercase:
        tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocabulary,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / _FILE))


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / _FILE))
        self.tokenizer.encode_special_tokens = True  # A "</s>" that somebody typed stays text.
        self.size: int = self.tokenizer.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """With the end token."""
        return [(*encoding.ids, END) for encoding in self.tokenizer.encode_batch_fast(texts)]

    def decode(self, outputs: Sequence[Tokens]) -> list[str]:
        """Bytes that make no whole character are left out."""
        return [" ".join(text.replace("\ufffd", "").split()) for text in self.tokenizer.decode_batch(outputs)]

    def pieces(self) -> list[str]:
        ids = self.tokenizer.get_vocab()
        return sorted(ids, key=ids.__getitem__)
