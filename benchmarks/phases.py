"""For each phase of a Stage 3 step: how near it comes to the matrix-product limit, and its peak memory."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.bench import Bench, Row
from benchmarks.commands import peak_mb
from benchmarks.ours import Ours
from rejoinder.actors.cluster import connect
from rejoinder.actors.weights import Version
from rejoinder.policies.engine.kernels import accelerate, freeze


def product_limit(bench: Bench, precision: str = "fp32") -> float:
    """FLOPs a second in one large product, by our kernel or torch's own, whichever is faster."""
    layer, x = nn.Linear(1024, 2048, bias=False, device=bench.device), torch.randn(4096, 1024, device=bench.device)
    if precision == "bf16":
        layer, x = layer.bfloat16(), x.bfloat16()
    accelerate(layer)
    freeze(layer, precision)
    with torch.no_grad():
        seconds = min(bench.time(work)[0] for work in (lambda: layer(x), lambda: x @ layer.weight.T) * 2)
    return 2 * len(x) * layer.weight.numel() / seconds


def _flops_and_peak(bench: Bench, work: Callable[[], Any]) -> tuple[int, float]:
    """Only linear layers count as arithmetic. The peak is what the phase adds to the memory already in use, in MB."""
    flops = 0

    def count(module: nn.Module, inputs: Any, _: Any) -> None:
        nonlocal flops
        if isinstance(module, nn.Linear):
            flops += (6 if torch.is_grad_enabled() else 2) * inputs[0].numel() * module.out_features

    def peak() -> float:
        on_gpu = bench.device == "cuda"
        return torch.cuda.max_memory_allocated() / 1e6 if on_gpu else peak_mb(Path("/proc/self/status").read_text())

    gc.collect()
    if bench.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    with nn.modules.module.register_module_forward_hook(count):
        work()
    return flops, peak() - before


def _model_phases(bench: Bench, limit: float) -> Iterator[Row]:
    ours, turns = Ours(bench), bench.turns(32)
    ours.warm_up(turns[:2])
    sampled = ours.beams(turns)
    scored, arrays = ours.score(sampled), ours.publish().get()
    works: dict[str, Callable[[], Any]] = {
        "beams": partial(ours.beams, turns),
        "scoring": partial(ours.score, sampled),
        "update": partial(ours.update, scored),
        "publishing to the object store": partial(Version, arrays, on_ray=True),
        "publishing and loading": lambda: ours.samplers.run(
            bool, ours.model, weights={"producer": Version(arrays, on_ray=True)}
        ),
    }
    for phase, work in works.items():
        flops, peak = _flops_and_peak(bench, work)
        seconds, _ = bench.time(work)
        row = {"model": bench.producer, "phase": phase, "seconds": seconds}
        yield row | ({"share_of_limit": flops / seconds / limit, "peak_mb": round(peak)} if flops else {})


def phases(bench: Bench) -> Iterator[Row]:
    limit = product_limit(bench)
    yield {"phase": "the limit", "gflops": limit / 1e9}
    with connect(None):
        for producer in dict.fromkeys([bench.producer, "random:t5-base"]):
            yield from _model_phases(replace(bench, producer=producer), limit)
