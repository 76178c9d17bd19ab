"""Reinforcement learning for dialogue models, on Ray."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rejoinder.errors import RejoinderError

if TYPE_CHECKING:
    from rejoinder.recipes.agent.trained import Assistant
    from rejoinder.recipes.catalogue import Recipe
    from rejoinder.recipes.semidqg.trained import QueryProducer
    from rejoinder.recipes.training import train
    from rejoinder.recipes.weasul.trained import Agent
    from rejoinder.search.index import SearchIndex

__all__ = ["Agent", "Assistant", "QueryProducer", "Recipe", "RejoinderError", "SearchIndex", "train"]

# Read as torch is imported. By default its threads spin so long that one other busy process slows them tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# On CUDA, transformers would download kernels from the hub, and run that code in every worker.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

_HOMES = {
    "Agent": "recipes.weasul.trained",
    "Assistant": "recipes.agent.trained",
    "QueryProducer": "recipes.semidqg.trained",
    "Recipe": "recipes.catalogue",
    "SearchIndex": "search.index",
    "train": "recipes.training",
}


def __getattr__(name: str) -> Any:
    """Imported on first use: torch takes seconds, and `--help` must not."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rejoinder' has no attribute {name!r}")
    return getattr(import_module(f"rejoinder.{_HOMES[name]}"), name)
