"""Faster matrix products, dropout and log-softmax for ordinary torch modules, whose parameters stay where they are.

On x86, torch sends float products to MKL, which runs at under half of oneDNN's rate on AMD processors.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_CPU = torch.cpu.get_capabilities()
_ONEDNN = torch.backends.mkldnn.is_available() and bool(_CPU.get("avx2"))
_MASK_BANK = 1 << 23
_TILE = 1 << 18
_SMALL_PRODUCT = 1 << 21
"""Under this many multiplications, torch's own product is done before oneDNN has set up."""

ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], str, str]] = {
    "linear": (lambda x: x, "none", ""),
    "relu": (F.relu_, "relu", ""),
    "gelu": (F.gelu, "gelu", "none"),
    "gelu_new": (partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
}
"""By transformers' name: the function, and oneDNN's names for it as the last part of a product."""
Kernel = Callable[[Tensor, str], Tensor]


def resolve_precision(precision: str, device: torch.device) -> str:
    """Return the arithmetic that a precision means on this device.

    `auto` is bf16 where the hardware multiplies in it. int8 is for CPUs: a GPU takes `auto` in its place.
    """
    if device.type == "cuda" and precision in ("auto", "int8"):
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if precision == "auto":
        return "bf16" if _CPU.get("avx512_bf16") or _CPU.get("amx_bf16") else "fp32"
    return precision


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """Trained weights stay in fp32. There is no fp16, in which T5 overflows."""
    return torch.autocast(device.type, torch.bfloat16, enabled=resolve_precision(precision, device) == "bf16")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "linear") -> Tensor:
    _, operation, variant = ACTIVATIONS[then]
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, operation, [], variant)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows, x = grad.reshape(-1, grad.shape[-1]), x.reshape(-1, x.shape[-1])
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        weight_grad = None
        if needs_weight:
            # This kernel reads both operands as they lie. `_product` would first transpose one of them.
            weight_grad, _ = torch.mkldnn_linear_backward_weights(rows.to_mkldnn(), x.to_mkldnn(), weight, False)
        return _product(grad, weight.t()) if needs_x else None, weight_grad, rows.sum(0) if needs_bias else None


class FastProduct(nn.Module):
    """What `accelerate` turns a model's linear layers into."""

    weight: Tensor
    bias: Any
    frozen: str | None = None
    """The precision that `freeze` promised, until the weights next change."""
    kernel: Kernel | None = None
    merges = False
    """Whether an adapter changes its `matrix`, though its own weight is frozen."""

    def matrix(self) -> Tensor:
        """Return the weight as [outputs, inputs]."""
        return self.weight

    def forward(self, input: Tensor, then: str = "linear") -> Tensor:
        """Apply the layer, and then the one of `ACTIVATIONS` that `then` names."""
        weight = self.matrix()
        small = input.numel() * weight.shape[0] < _SMALL_PRODUCT
        if self.frozen and not torch.is_grad_enabled() and not (small and self.frozen == "fp32"):
            return self.prepared(input, then)
        if _ONEDNN and input.is_cpu and not small and not torch.is_autocast_enabled("cpu"):
            return self.activated(_OneDnnLinear.apply(input, weight, self.bias), then)
        return self.activated(F.linear(input, weight, self.bias), then)

    def activated(self, product: Tensor, then: str) -> Tensor:
        return ACTIVATIONS[then][0](product)

    def prepared(self, input: Tensor, then: str) -> Tensor:
        if self.kernel is None:
            self.kernel = self._prepare()
        return self.kernel(input, then)

    def _prepare(self) -> Kernel:
        """Convert and lay out the weight once, rather than in every product."""
        weight = self.matrix().contiguous()
        if self.frozen == "int8":
            return _int8_kernel(weight, self.bias)
        dtype = torch.bfloat16 if self.frozen == "bf16" else torch.float32
        weight, bias = weight.to(dtype), None if self.bias is None else self.bias.to(dtype)
        if _ONEDNN and weight.is_cpu and (self.frozen == "fp32" or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, 128)
            return lambda x, then: _product(x.to(dtype), packed, bias, then)
        return lambda x, then: ACTIVATIONS[then][0](F.linear(x.to(dtype), weight, bias))


class _FastLinear(FastProduct, nn.Linear):
    pass


class _FastTransposed(FastProduct, Conv1D):
    """GPT-2's linear layer."""

    def matrix(self) -> Tensor:
        return self.weight.t()


class _FastGelu(NewGELUActivation):
    """transformers' own makes eight passes."""

    def forward(self, input: Tensor) -> Tensor:
        return ACTIVATIONS["gelu_new"][0](input)


_FASTER: dict[type, type] = {nn.Linear: _FastLinear, Conv1D: _FastTransposed, NewGELUActivation: _FastGelu}


def _quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12) / 127
    return (rows / scale).round_().to(torch.int8), scale


def _int8_kernel(weight: Tensor, bias: Tensor | None) -> Kernel:
    """Return a product in int8.

    Weights have a scale for each output, and activations one for each row, so rows do not affect each other.
    """
    quantised, weight_scale = _quantise(weight)

    def kernel(x: Tensor, then: str) -> Tensor:
        rows, scale = _quantise(x.reshape(-1, x.shape[-1]))
        out = torch._int_mm(rows, quantised.t()).float().mul_(scale).mul_(weight_scale.t())
        return ACTIVATIONS[then][0](out if bias is None else out.add_(bias)).view(*x.shape[:-1], -1)

    return kernel


def accelerate(model: nn.Module) -> None:
    for module in model.modules():
        module.__class__ = _FASTER.get(type(module), type(module))


def freeze(model: nn.Module, precision: str) -> None:
    """Prepare a model for inference. Call it again whenever its weights change."""
    model.eval()
    for module in model.modules():
        # A layer that never changes keeps its kernel.
        if isinstance(module, FastProduct) and (module.weight.requires_grad or module.merges or not module.frozen):
            module.frozen, module.kernel = resolve_precision(precision, module.weight.device), None


@cache
def _mask_bank(rate: float, dtype: torch.dtype) -> Tensor:
    keep = torch.rand(_MASK_BANK, generator=torch.Generator().manual_seed(0)) >= rate
    return (keep / (1 - rate)).to(dtype)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Apply dropout.

    On a CPU, the mask is a random slice of a fixed bank: drawing a new one costs as much as the layer.
    """
    if not rate:
        return x
    if not x.is_cpu:
        return F.dropout(x, rate)
    if x.numel() > _MASK_BANK // 2:
        pieces = x.flatten().split(_MASK_BANK // 2)
        return torch.cat([dropout(piece, rate) for piece in pieces]).view(x.shape)
    start = int(torch.randint(_MASK_BANK - x.numel(), ()))
    return x * _mask_bank(rate, x.dtype)[start : start + x.numel()].view(x.shape)


class _PickLogprobs(torch.autograd.Function):
    """Works through the logits in tiles that stay in the cache, and writes one matrix of their size, not five."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        keep = ctx.needs_input_grad[0]
        probs = torch.empty_like(logits) if keep else None
        height = max(1, _TILE // logits.shape[1]) if logits.is_cpu else len(logits)
        normalisers = []
        for at in range(0, len(logits), height):
            tile = logits[at : at + height].float()
            tile = tile if temperature == 1 else tile / temperature
            softmax = tile.softmax(1)
            normalisers.append(tile.amax(1) - softmax.amax(1).log())
            if probs is not None:
                probs[at : at + height] = softmax
        ctx.probs, ctx.picks, ctx.temperature = probs, (rows, tokens), temperature
        return logits[rows, tokens].float() / temperature - torch.cat(normalisers)[rows]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        probs, (rows, tokens), grad = ctx.probs, ctx.picks, grad / ctx.temperature
        ctx.probs = None
        by_row = grad.new_zeros(len(probs)).index_add_(0, rows, grad)
        probs.mul_(-by_row[:, None].to(probs.dtype))
        probs.view(-1).index_add_(0, rows * probs.shape[1] + tokens, grad.to(probs.dtype))
        return probs, None, None, None


def pick_logprobs(logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    """Return `(logits / temperature).log_softmax(1)[rows, tokens]`, in fp32."""
    return _PickLogprobs.apply(logits, rows, tokens, temperature)
