"""LoRA adapters from PEFT, which a sampler merges into its copy of the weights."""

import warnings
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor

from rejoinder.policies.engine.kernels import FastProduct, accelerate

_NAME = "default"


class _Adapted(FastProduct, lora.Linear):
    merges = True
    base_layer: Any
    lora_A: Any
    lora_B: Any

    def matrix(self) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            up, down = self.lora_B[_NAME].weight, self.lora_A[_NAME].weight
            return torch.addmm(self.base_layer.matrix().float(), up, down, alpha=self.scaling[_NAME])

    def forward(self, input: Tensor, then: str = "linear") -> Tensor:
        if self.frozen and self.merges and not torch.is_grad_enabled():
            return self.prepared(input, then)
        change = self.lora_B[_NAME](self.lora_A[_NAME](input))
        return self.activated(torch.add(self.base_layer(input), change, alpha=self.scaling[_NAME]), then)


def add_adapters(model: Any, rank: int) -> Any:
    """Freeze the model, and give its linear layers LoRA in place. Return PEFT's handle, which saves and merges them."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # peft remarks on GPT-2's transposed layers.
        handle = get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
    accelerate(model)
    for module in model.modules():
        if type(module) is lora.Linear and isinstance(module.base_layer, FastProduct):
            module.__class__ = _Adapted
    model.adapted = True
    return handle
