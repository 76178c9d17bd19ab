"""Any Hugging Face language model, causal or sequence-to-sequence, as a policy over token ids."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

from rejoinder.policies.engine.attention import take_over_attention
from rejoinder.policies.engine.kernels import accelerate
from rejoinder.policies.engine.packed_t5 import PackedT5
from rejoinder.policies.engine.shared_prefixes import SharedPrefixes
from rejoinder.policies.engine.through_forward import ThroughForward


def token_policy(model: Any, max_tokens: int) -> PackedT5 | SharedPrefixes | ThroughForward:
    accelerate(model)
    if take_over_attention(model):
        return SharedPrefixes(model, max_tokens)
    return (PackedT5 if model.config.model_type in ("t5", "mt5") else ThroughForward)(model, max_tokens)


def is_causal(folder: Path) -> bool:
    return not AutoConfig.from_pretrained(folder).is_encoder_decoder


def end_of_turn(tokenizer: Any) -> int:
    """Return the special token with which the chat template ends a reply, or else the tokenizer's own end."""
    said = [{"role": role, "content": text} for role, text in (("user", "a"), ("assistant", "\ue000"), ("user", "b"))]
    after = tokenizer.apply_chat_template(said, tokenize=False).rpartition("\ue000")[2].lstrip()
    added = tokenizer.added_tokens_decoder.items()
    return next(
        (at for at, token in added if token.special and after.startswith(token.content)), tokenizer.eos_token_id
    )


def set_generation(model: Any, tokenizer: Any, end: int, max_tokens: int, **sampling: Any) -> None:
    """Keep only the special tokens: a checkpoint's own decoding habits, such as a minimum length, are not ours."""
    special = {name: getattr(model.generation_config, name) for name in ("decoder_start_token_id", "bos_token_id")}
    padding = end if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    model.generation_config = GenerationConfig(
        **special, eos_token_id=end, pad_token_id=padding, max_new_tokens=max_tokens, **sampling
    )


def with_adapters(model: Any, rank: int | None) -> Any:
    """Return PEFT's handle on new adapters of that rank. With no rank, PEFT is not even imported, which is slow."""
    if not rank:
        return None
    from rejoinder.policies.engine.adapters import add_adapters

    return add_adapters(model, rank)


def load_tokenizer(folder: Path) -> Any:
    return AutoTokenizer.from_pretrained(folder, split_special_tokens=True)


def load_model(folder: Path, dropout: float | None = None, dtype: Any = torch.float32) -> Any:
    kind = AutoModelForCausalLM if is_causal(folder) else AutoModelForSeq2SeqLM
    model = kind.from_pretrained(folder, dtype=dtype, use_safetensors=True)
    if dropout is not None:
        _set_dropout(model, dropout)
    return model


def _set_dropout(model: Any, rate: float) -> None:
    """Models keep their rates in three places: dropout modules, plain floats, and each stack's copy of the config."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        for holder in (module, getattr(module, "config", None)):
            for name in ("dropout", "dropout_rate", "activation_dropout", "attention_dropout"):
                if isinstance(getattr(holder, name, None), float):
                    setattr(holder, name, rate)
