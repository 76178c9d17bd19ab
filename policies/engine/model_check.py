"""A trial of a pretrained model on a few tokens, so that one which would train wrongly is refused at the start."""

from pathlib import Path
from typing import Any

import torch

from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.interface import Decoding, Tokens
from rejoinder.policies.engine.language_models import load_model, load_tokenizer, set_generation, token_policy

_TOLERANCE = 2e-3


def _own_logprob(model: Any, prompt: Tokens, output: Tokens) -> float:
    """Return an output's log-probability by the model's plain `forward`, with no padding and no cache."""
    if model.config.is_encoder_decoder:
        read = torch.tensor([(model.generation_config.decoder_start_token_id, *output[:-1])])
        logits = model(torch.tensor([prompt]), decoder_input_ids=read, use_cache=False).logits[0]
    else:
        logits = model(torch.tensor([prompt + output[:-1]]), use_cache=False).logits[0, len(prompt) - 1 :]
    return float(logits.log_softmax(1)[range(len(output)), output].sum())


def _disagreement(model: Any, vocabulary: int) -> float:
    """Return the largest gap between the model's own log-probabilities and those of our sampler and our learner."""
    policy, prompts = token_policy(model, 3), [tuple((5 + 3 * at) % vocabulary for at in range(n)) for n in (6, 2)]
    groups = policy.generate(prompts, Decoding(2, sample=True))
    outputs = [[each.tokens for each in group] for group in groups]
    with torch.no_grad():
        own = torch.tensor(
            [_own_logprob(model, p, o) for p, group in zip(prompts, outputs, strict=True) for o in group]
        )
    scored = policy.score(prompts, outputs)
    torch.autograd.grad(scored.sum(), model.get_input_embeddings().weight)
    sampled = torch.tensor([each.logprob for group in groups for each in group])
    return float(((torch.stack([sampled, scored.detach()]) - own).abs() / own.abs().clamp(min=1)).max())


def check_model(name: str, folder: Path, prompt_tokens: int, output_tokens: int, setting: str) -> None:
    """Refuse a model that would train wrongly. `setting` names where `prompt_tokens` comes from."""
    tokenizer, model = load_tokenizer(folder), load_model(folder)
    if tokenizer.eos_token_id is None:
        raise RejoinderError(f"The tokenizer of `{name}` has no token to end a text with.")
    if (size := len(tokenizer)) > (rows := model.get_input_embeddings().weight.shape[0]):
        raise RejoinderError(
            f"The tokenizer of `{name}` has {size:,} tokens, but the model has embeddings for {rows:,}. "
            "Call `resize_token_embeddings` and save it again, or give it its own tokenizer."
        )
    needed = max(prompt_tokens, output_tokens) if model.config.is_encoder_decoder else prompt_tokens + output_tokens
    if (positions := getattr(model.config, "max_position_embeddings", None)) and 0 < positions < needed:
        raise RejoinderError(f"`{name}` has {positions} positions, and this run needs {needed}. Lower {setting}.")
    set_generation(model, tokenizer, tokenizer.eos_token_id, 3)
    refusal = f"`{name}` ({model.config.model_type}) cannot be trained here"
    try:
        gap = _disagreement(model, size)
    except Exception as error:
        raise RejoinderError(
            f"{refusal}: a trial on a few tokens failed with {type(error).__name__}: {error}"
        ) from None
    if not gap < _TOLERANCE:
        raise RejoinderError(f"{refusal}: in a batch or from its cache, it gives other log-probabilities than alone.")
