"""What samplers, simulators and reward actors have in common. They are plain classes, which Ray may wrap."""

import ctypes
import os
import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from rejoinder.actors.weights import Version, load_weights
from rejoinder.policies.kernels import autocast, freeze


class Seat(NamedTuple):
    """Where and how a worker computes."""

    device: str
    threads: int
    precision: str


def _tune_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault its pages in again next step."""
    # At their default of 1,024 shapes, oneDNN's two caches hold 600 MB and fragment the heap by as much again.
    for cache_size in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache_size, "256")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def prepare_process() -> None:
    """For any process that holds a model."""
    from transformers.utils import logging

    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Each actor keeps to its own threads.
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    _tune_memory()


class Worker:
    def __init__(self, seat: Seat) -> None:
        prepare_process()
        torch.set_num_threads(seat.threads)
        self.seat, self.device = seat, torch.device(seat.device)
        self._versions: dict[nn.Module, str] = {}

    def ready(self) -> None:
        """Answers once the constructor has run."""

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        torch.set_num_threads(self.seat.threads)  # With `--local`, others in this process set theirs too.
        with torch.no_grad(), autocast(self.seat.precision, self.device):
            return method(self, *arguments)

    def place(self, *models: nn.Module) -> None:
        for model in models:
            freeze(model.to(self.device), self.seat.precision)

    def use(self, model: nn.Module, version: Version | None) -> None:
        """Give a model these weights. With None it keeps those that it was built with."""
        if version and self._versions.get(model) != version.key:
            load_weights(model, version.get())
            freeze(model, self.seat.precision)
            self._versions[model] = version.key
