"""Pretrained models, by their name on the Hugging Face hub or by their folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rejoinder.data.reading import file_digest
from rejoinder.errors import RejoinderError

_WANTED = ("*.json", "*.txt", "*.model", "*.spm", "model*.safetensors")


@contextmanager
def _reported(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = next(line for line in (*str(error).splitlines(), repr(error)) if line.strip())
        raise RejoinderError(f"Cannot load `{name}`, as a folder or from the Hugging Face hub: {cause}") from None


def gather_seq2seq(name: str, folder: Path) -> None:
    """Link just the model's own files into a folder, which is all that workers are sent."""
    from huggingface_hub import snapshot_download
    from transformers import AutoConfig

    with _reported(name):
        source = Path(name).expanduser()
        if not source.is_dir():
            source = Path(snapshot_download(name, allow_patterns=list(_WANTED), ignore_patterns=["*/*"]))
        if not AutoConfig.from_pretrained(source).is_encoder_decoder:
            raise RejoinderError(f"`{name}` is not a sequence-to-sequence model, such as T5 or BART.")
    if not any(source.glob("model*.safetensors")):
        raise RejoinderError(f"`{name}` has no safetensors weights. Pickled ones can run code, and are not loaded.")
    for file in {file for pattern in _WANTED for file in source.glob(pattern)}:
        (folder / file.name).symlink_to(file.resolve())


def gather_sentence_encoder(name: str, folder: Path) -> int:
    """Save a Sentence-BERT model in a folder, and return the size of its vectors."""
    from sentence_transformers import SentenceTransformer

    with _reported(name):
        model = SentenceTransformer(str(Path(name).expanduser()), device="cpu", model_kwargs={"use_safetensors": True})
    model.save(str(folder), create_model_card=False)
    return model.get_embedding_dimension()


def folder_digest(folder: Path) -> str:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()
