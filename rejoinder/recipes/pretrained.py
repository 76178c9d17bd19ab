"""Pretrained models, by their name on the Hugging Face hub or by their folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rejoinder.data.files import File, digest
from rejoinder.errors import RejoinderError

_WANTED = ("*.json", "*.txt", "*.jinja", "*.model", "*.spm", "model*.safetensors")


@contextmanager
def _reported(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        cause = next(line for line in (*str(error).splitlines(), repr(error)) if line.strip())
        raise RejoinderError(f"Cannot load `{name}`, as a folder or from the Hugging Face hub: {cause}") from None


def gather_language_model(name: str, folder: Path) -> None:
    """Link just the model's own files into a folder, which is all that workers are sent."""
    from huggingface_hub import snapshot_download
    from transformers import (
        MODEL_FOR_CAUSAL_LM_MAPPING,
        MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        AutoConfig,
        AutoTokenizer,
    )

    from rejoinder.policies.chat.template import settled_template

    with _reported(name):
        source = Path(name).expanduser()
        if not source.is_dir():
            source = Path(snapshot_download(name, allow_patterns=list(_WANTED), ignore_patterns=["*/*"]))
        if (source / "adapter_config.json").exists() and not (source / "config.json").exists():
            raise RejoinderError(
                f"`{name}` is an adapter, and not a whole model. Merge it into its base with PEFT's "
                "`merge_and_unload`, and save that with its tokenizer."
            )
        config = type(AutoConfig.from_pretrained(source))
        if config not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING and config not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise RejoinderError(f"`{name}` is neither a causal nor a sequence-to-sequence language model.")
    if not any(source.glob("model*.safetensors")):
        raise RejoinderError(f"`{name}` has no safetensors weights. Pickled ones can run code, and are not loaded.")
    folder.mkdir()
    for file in {file for pattern in _WANTED for file in source.glob(pattern)}:
        (folder / file.name).symlink_to(file.resolve())
    with _reported(name):
        if not hasattr(tokenizer := AutoTokenizer.from_pretrained(folder), "backend_tokenizer"):
            raise RejoinderError(
                f"`{name}` has a {type(tokenizer).__name__}, which the `tokenizers` library cannot run."
            )
    if tokenizer.chat_template and (template := settled_template(tokenizer)) != tokenizer.chat_template:
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")


def fetch_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    with _reported(name):
        return AutoTokenizer.from_pretrained(Path(name).expanduser().as_posix())


def fetch_bert(name: str) -> tuple[Any, Any]:
    """Return a BERT with its language-model head, and its tokenizer."""
    from transformers import AutoModelForMaskedLM

    with _reported(name):
        model = AutoModelForMaskedLM.from_pretrained(Path(name).expanduser().as_posix(), use_safetensors=True)
    if model.config.model_type != "bert":
        raise RejoinderError(f"`{name}` is not a BERT.")
    return model, fetch_tokenizer(name)


def public_name(name: str) -> str:
    """Return a model's name for an export, which others may be given. A folder goes by its last part."""
    return Path(name).name if Path(name).expanduser().is_dir() else name


def make_t5(tokenizer_name: str, width: int, layers: int, seed: int, folder: Path) -> None:
    """Save a T5 with random weights, and any model's tokenizer set to end a text as T5's does."""
    import torch
    from tokenizers.processors import TemplateProcessing
    from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

    given = fetch_tokenizer(tokenizer_name)
    if not (end := given.eos_token or given.sep_token):
        raise RejoinderError(f"The tokenizer of `{tokenizer_name}` has no token to end a text with.")
    backend = given.backend_tokenizer
    backend.post_processor = TemplateProcessing(["$A", end], special_tokens=[(end, backend.token_to_id(end))])
    special = {"eos_token": end, "pad_token": given.pad_token or end, "unk_token": given.unk_token}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    shape = {"d_model": width, "d_ff": 4 * width, "d_kv": 32, "num_heads": width // 32, "num_layers": layers}
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), tokenizer.pad_token_id)
    torch.manual_seed(seed)
    config = T5Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **shape, **ids)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def gather_sentence_encoder(name: str, folder: Path) -> int:
    """Save a Sentence-BERT model in a folder, and return the size of its vectors."""
    from sentence_transformers import SentenceTransformer

    with _reported(name):
        model = SentenceTransformer(str(Path(name).expanduser()), device="cpu", model_kwargs={"use_safetensors": True})
    model.save(str(folder), create_model_card=False)
    return model.get_embedding_dimension()


def folder_digest(folder: Path) -> str:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return digest([File(file.name, str(file)) for file in files])


def model_digest(folder: Path) -> str:
    """Hash the files that a model is loaded from, and not the notes or the runs that may lie beside them."""
    files = sorted({file for pattern in (*_WANTED, "[0-9]_*/*") for file in folder.glob(pattern) if file.is_file()})
    return digest([File(file.name, str(file)) for file in files])
