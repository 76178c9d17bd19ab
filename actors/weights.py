"""Versions of a model's weights, as they travel from learners to pools."""

import uuid
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rejoinder.actors.sharding import fill, gathered, own_share
from rejoinder.actors.sharing import Shared

Arrays = dict[str, np.ndarray]


class Version:
    """Weights that never change. A worker that holds this version already does not fetch them again."""

    def __init__(self, arrays: Arrays, on_ray: bool) -> None:
        self.key = uuid.uuid4().hex
        self._shared = Shared(arrays if on_ray else {name: array.copy() for name, array in arrays.items()}, on_ray)

    def get(self) -> Arrays:
        return self._shared.get()


Snapshot = dict[str, Version]
"""A version of each of some models, by name."""


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and saved buffers, with tied ones once, under their first name.

    Frozen parameters are left out. Every holder has loaded them already, so of a model with LoRA only adapters travel.
    """
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if tensor.requires_grad or not isinstance(tensor, nn.Parameter):
            first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def weights_of(module: nn.Module, whole: bool = True) -> Arrays:
    """Return a model's trained weights.

    On a CPU they are views, which the next optimizer step changes. A sharded model gives all of them or this
    learner's share.
    """
    take = gathered if whole else own_share
    return {name: take(tensor.detach()).cpu().numpy() for name, tensor in _tensors(module).items()}


def as_tensor(array: np.ndarray) -> Tensor:
    """A view to copy from. Torch warns of the object store's read-only memory, but nothing here writes to it."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


@torch.no_grad()
def load_weights(module: nn.Module, arrays: Arrays) -> None:
    for name, tensor in _tensors(module).items():
        fill(tensor, as_tensor(arrays[name]))


def with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray], separator: str = "/") -> Arrays:
    """The inverse of `with_prefix`."""
    prefix += separator
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
