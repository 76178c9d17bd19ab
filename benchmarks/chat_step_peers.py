"""One step of reinforcement learning for a chat model with LoRA, from public libraries and with our matrix kernels."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from rejoinder.data.records import Entry
from rejoinder.policies.engine.kernels import accelerate

SAMPLES, NEW_TOKENS, RANK = 8, 32, 16
Samples = list[list[list[int]]]
"""For each prompt, the tokens of each reply."""


def reward(text: str) -> float:
    """Any figure that differs between replies gives every one of them an advantage."""
    return zlib.crc32(text.encode()) / 2**32


def _lora() -> LoraConfig:
    return LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")


def trl_step(folder: Path, chats: Sequence[list[Entry]], device: str, bf16: bool, scratch: Path) -> Any:
    """Return a function that makes one step of `GRPOTrainer`, with no reference model and no recomputation."""
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import GRPOConfig, GRPOTrainer

    config = GRPOConfig(
        str(scratch / "trl"),
        per_device_train_batch_size=SAMPLES,
        gradient_accumulation_steps=len(chats),
        num_generations=SAMPLES,
        max_completion_length=NEW_TOKENS,
        max_steps=1,
        beta=0.0,
        learning_rate=0.0,
        bf16=bf16,
        use_cpu=device == "cpu",
        activation_checkpointing=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16 if bf16 else torch.float32),
        lambda completions, **_: [reward(each[0]["content"]) for each in completions],
        config,
        Dataset.from_dict({"prompt": list(chats)}),
        processing_class=AutoTokenizer.from_pretrained(folder),
        peft_config=_lora(),
    )
    trainer.remove_callback(PrinterCallback)
    accelerate(trainer.model)
    return trainer.train


class Assembly:
    """transformers and PEFT, reading each prompt once, with CTranslate2 as another way to sample.

    Merging the adapters for sampling, and converting the model for CTranslate2, are not counted.
    """

    def __init__(self, folder: Path, chats: Sequence[list[Entry]], device: str, bf16: bool, scratch: Path) -> None:
        dtype = torch.bfloat16 if bf16 else torch.float32
        self.merged, base = (AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device) for _ in range(2))
        self.tokenizer, self.device = AutoTokenizer.from_pretrained(folder, padding_side="left"), device
        self.prompts = [
            self.tokenizer.apply_chat_template(each, add_generation_prompt=True).input_ids for each in chats
        ]
        self.model: Any = get_peft_model(base, _lora())
        accelerate(self.merged)
        accelerate(self.model)
        self.optimizer = torch.optim.Adam([p for p in self.model.parameters() if p.requires_grad], lr=0.0, fused=True)
        self.folder, self.converted, self.bf16 = folder, scratch / "converted-chat", bf16

    @torch.no_grad()
    def generate(self) -> Samples:
        inputs = self.tokenizer.pad({"input_ids": self.prompts}, return_tensors="pt").to(self.device)
        positions = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
        cache = self.merged(
            **{name: each[:, :-1] for name, each in inputs.items()}, position_ids=positions[:, :-1], logits_to_keep=1
        ).cache
        cache.batch_repeat_interleave(SAMPLES)
        repeated = {name: each.repeat_interleave(SAMPLES, 0) for name, each in inputs.items()}
        rows = self.merged.generate(**repeated, cache=cache, do_sample=True, top_k=0, max_new_tokens=NEW_TOKENS)
        end, rows = self.tokenizer.eos_token_id, rows[:, inputs.input_ids.shape[1] :].tolist()
        rows = [row[: row.index(end) + 1] if end in row else row for row in rows]
        return [rows[at : at + SAMPLES] for at in range(0, len(rows), SAMPLES)]

    def ctranslate2(self, precision: str, threads: int) -> Any:
        """Return a function that samples. On a CPU it has fp32 and int8, but no bf16."""
        import ctranslate2

        if not self.converted.exists():
            ctranslate2.converters.TransformersConverter(str(self.folder)).convert(str(self.converted))
        engine = ctranslate2.Generator(str(self.converted), self.device, compute_type=precision, intra_threads=threads)
        pieces = [self.tokenizer.convert_ids_to_tokens(each) for each in self.prompts]
        options = {"num_hypotheses": SAMPLES, "sampling_topk": 0, "include_prompt_in_result": False}
        return lambda: [each.sequences_ids for each in engine.generate_batch(pieces, max_length=NEW_TOKENS, **options)]

    def update(self, samples: Samples) -> None:
        count = sum(len(row) for group in samples for row in group)
        for prompt, group in zip(self.prompts, samples, strict=True):
            rewards = torch.tensor([reward(self.tokenizer.decode(row)) for row in group], device=self.device)
            labels = pad_sequence([torch.tensor(row) for row in group], True, -100).to(self.device)
            tokens = torch.cat([labels.new_full((SAMPLES, 1), prompt[-1]), labels[:, :-1].clamp(min=0)], 1)
            with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16):
                cache = self.model(labels.new_tensor([prompt[:-1]]), use_cache=True, logits_to_keep=1).cache
                cache.batch_repeat_interleave(SAMPLES)
                logits = self.model(tokens, cache=cache).logits
                losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
            (losses.view(labels.shape).sum(1) @ (rewards - rewards.mean()) / count).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
