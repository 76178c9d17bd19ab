"""Workers, which know no recipe: they build the parts that a call names, load their weights, and run it."""

import ctypes
import os
import platform
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from typing import Any, NamedTuple

import torch
from torch import nn

from rejoinder.actors.sharing import Shared, SharedFolder
from rejoinder.actors.weights import Snapshot, load_weights
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.kernels import autocast, freeze
from rejoinder.policies.engine.memory import place, shrink_batches, slim


class Compute(NamedTuple):
    """Where and how a worker computes."""

    device: str
    threads: int
    precision: str


class Part:
    """How to build something in a worker, such as a model, a speaker or a reward. Each worker builds it once.

    An argument that is itself a part, or is shared, stands for what it holds. `weights` is a model's name in the
    snapshots that come with calls. A model keeps its weights if a call brings none by that name.
    """

    def __init__(self, build: Callable[..., Any], *arguments: Any, weights: str | None = None) -> None:
        self.key, self.build, self.arguments, self.weights = uuid.uuid4().hex, build, arguments, weights

    def taking(self, weights: str) -> "Part":
        """Return the same object in each worker, but with the weights of another name. One call cannot use both."""
        other = copy(self)
        other.weights = weights
        return other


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
    """Tune this process for holding a model."""
    from transformers.utils import logging

    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Each actor keeps to its own threads.
    torch.backends.cuda.enable_cudnn_sdp(False)  # It makes a new plan for each shape, and ours keep changing.
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    _tune_memory()


class Worker:
    def __init__(self, compute: Compute | None = None) -> None:
        """With no `compute` it only builds, and leaves the models free to be trained or saved."""
        prepare_process()
        self.compute, self._built, self._versions, self._folders = (
            compute,
            dict[str, Any](),
            dict[str, str](),
            ExitStack(),
        )

    def ready(self) -> None:
        """Do nothing. A caller who waits for this knows that the constructor has run."""

    def call(self, function: Any, weights: Snapshot, *arguments: Any) -> Any:
        assert self.compute
        torch.set_num_threads(self.compute.threads)  # With `--local`, the learner in this process sets them too.
        function, *given = (self.get(each, weights) for each in (function, *arguments))
        while True:
            try:
                with torch.no_grad(), autocast(self.compute.precision, torch.device(self.compute.device)):
                    return function(*given)
            except torch.OutOfMemoryError:
                if not shrink_batches():
                    raise RejoinderError(
                        "A single example does not fit an actor's memory. Use a smaller model or shorter inputs, or "
                        "put fewer actors on a GPU with resources.samplers."
                    ) from None
            torch.cuda.empty_cache()

    def get(self, value: Any, weights: Snapshot | None = None) -> Any:
        """Return what a part, a shared value or a dict of them stands for. Anything else stands for itself."""
        if isinstance(value, dict):
            return {name: self.get(each, weights) for name, each in value.items()}
        if isinstance(value, SharedFolder):
            return self._built.get(value.key) or self._built.setdefault(value.key, value.unpacked(self._folders))
        if not isinstance(value, Part):
            return value.get() if isinstance(value, Shared) else value
        changed = value.key not in self._built
        arguments = [self.get(each, weights) for each in value.arguments if changed or isinstance(each, Part | dict)]
        if changed:
            self._built[value.key] = value.build(*arguments)
        built, version = self._built[value.key], (weights or {}).get(value.weights or "")
        if version and self._versions.get(value.key) != version.key:
            load_weights(built, version.get())
            changed, self._versions[value.key] = True, version.key
        if changed and self.compute and isinstance(built, nn.Module):
            device, precision = torch.device(self.compute.device), self.compute.precision
            slim(built, device, precision)
            freeze(place(built, device, precision), precision)
        return built


class Sampler(Worker):
    """Plays episodes. Ray shows an actor by the name of its class."""


class RewardActor(Worker):
    """Scores episodes."""
