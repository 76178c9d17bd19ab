"""The recipes, and the way from a preset's name or a YAML file to one's settings."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rejoinder.errors import RejoinderError
from rejoinder.recipes.agent.settings import AgentRunSettings
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.runs.settings import RunSettings
from rejoinder.settings import CODE_NAME, flatten, read_yaml, validate
from rejoinder.user_code import OBJECTS, UserCode, name_object


@dataclass(frozen=True)
class Recipe:
    """All that the shared code knows of a method."""

    settings: type[RunSettings]
    read: Callable[..., Any]
    """Given the settings, it returns the data. It runs before Ray starts, so that a bad file is reported at once."""
    train: Callable[..., None]
    """Given a `Job`, the settings and the data, it makes the stages and finishes the run."""
    stages: tuple[str, ...] = ("reinforce",)
    metrics: tuple[str, ...] = ("reward",)
    """The validation figures that a sweep may optimise."""
    headlines: tuple[str, ...] = ("reward",)
    """Patterns for the figures that are shown first."""
    main_settings: tuple[str, ...] = ()
    """The dozen settings that most users touch, which are listed first."""
    product: str = "a plain chat model"
    command: str | None = None
    """The command that uses the model."""
    evaluate: Callable[..., dict[str, float]] | None = None
    """Given a model, a file, the command's settings and a precision, it returns the figures of `rejoinder evaluate`."""
    simulate: Callable[..., Iterable[dict[str, Any]]] | None = None
    """Given a model, a file, the settings, a count, a seed and a precision, it returns conversations."""
    compare: Callable[..., dict[str, Any]] | None = None
    """Given two models and then the same, it returns the first one's wins and losses."""
    chat: Callable[..., None] | None = None
    """Given a model, the settings, the opening messages, a seed and a precision, it runs `rejoinder chat`."""


def _later(name: str) -> Callable[..., Any]:
    """Return a function that is imported when it is called, since torch takes seconds."""
    return lambda *arguments: resolve_name(f"rejoinder.{name}")(*arguments)


RECIPES = {
    "semidqg": Recipe(
        SemiDqgSettings,
        _later("recipes.semidqg.data:read"),
        _later("recipes.semidqg.recipe:train"),
        stages=("supervised", "pseudo_label", "reinforce"),
        metrics=("mrr", "ndcg", "f1", "bleu1", "bleu2", "rouge1", "rouge2", "rougeL"),
        headlines=(
            *("mrr", "ndcg", "recall", "gain", "gain_low", "gain_high", "search_accuracy"),
            "f1",
            "bleu1",
            "bleu2",
            "rougeL",
            "ra_f1",
            "recall1",
            "recall3",
            "abstain_precision",
            "abstain_recall",
        ),
        main_settings=(
            *("data.unlabeled", "data.train", "data.valid", "data.test"),
            *("search.pages", "search.backend", "search.model", "model"),
            *("pseudo_label.max_steps", "reinforce.max_steps", "custom_reward.function", "seed"),
        ),
        product="a query producer",
        command="query",
        evaluate=_later("recipes.semidqg.trained:evaluate_file"),
        chat=_later("chatting:with_producer"),
    ),
    "weasul": Recipe(
        WeaSuLSettings,
        _later("recipes.weasul.data:read"),
        _later("recipes.weasul.recipe:train"),
        stages=("supervised", "weak_supervision"),
        metrics=(figures := ("perplexity", "reward", "bleu4", "distinct1", "distinct2")),
        headlines=figures,
        main_settings=(
            *("data.train", "data.valid", "data.test"),
            *("agent.model", "agent.lora_rank", "agent.temperature", "self_play.turns"),
            *("supervised.max_steps", "weak_supervision.max_steps", "weak_supervision.learning_rate"),
            *("custom_reward.function", "seed"),
        ),
        product="a dialogue agent",
        command="simulate",
        evaluate=_later("recipes.weasul.trained:evaluate_file"),
        simulate=_later("recipes.weasul.trained:simulate_file"),
        compare=_later("recipes.weasul.comparison:compare"),
        chat=_later("chatting:with_agent"),
    ),
    "agent": Recipe(
        AgentRunSettings,
        _later("recipes.agent.data:read"),
        _later("recipes.agent.recipe:train"),
        stages=("supervised", "reinforce"),
        headlines=("reward", ".+_reward", "reply_words", "tool_calls", "bad_calls", "user_goal", "user_role"),
        main_settings=(
            *("data.train", "data.valid", "data.test", "agent.model", "agent.lora_rank"),
            *("environment.tools", "environment.turns", "user.function", "reward.functions"),
            *("supervised.epochs", "reinforce.max_steps", "reinforce.learning_rate"),
        ),
        product="an assistant",
        command="chat",
        evaluate=_later("recipes.agent.trained:evaluate_file"),
        simulate=_later("recipes.agent.trained:simulate_file"),
        compare=_later("recipes.agent.trained:compare"),
        chat=_later("chatting:with_assistant"),
    ),
}
PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "presets").glob("*.yaml"))}


def find_recipe(name: str) -> Recipe:
    found = UserCode("recipe", name, given=OBJECTS.get(name)).load() if re.match(CODE_NAME, name) else RECIPES.get(name)
    if not isinstance(found, Recipe):
        raise RejoinderError(
            f"The settings need `preset:`, or `recipe:` with {', '.join(RECIPES)} or the file.py:name of a Recipe."
        )
    return found


def _inherit(flat: Mapping[str, Any], folder: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Dotted keys, laid over those of the preset or the file that their `preset` names."""
    own = dict(flat)
    if (source := own.pop("preset", None)) is None:
        return own
    if source in RECIPES or re.match(CODE_NAME, str(source)):
        return {"recipe": source} | own
    path = PRESETS.get(str(source)) or folder / Path(str(source)).expanduser()
    if not path.is_file():
        near = difflib.get_close_matches(str(source), PRESETS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The presets are {', '.join(PRESETS)}."
        raise RejoinderError(f"`{source}` is neither a preset nor a file. {hint}")
    if path.resolve() in chain:
        raise RejoinderError(f"{source} starts from itself.")
    given = {key: _beside(value, path.parent) for key, value in flatten(read_yaml(path)).items()}
    return _inherit(given, path.parent, (*chain, path.resolve())) | own


def _beside(value: Any, folder: Path) -> Any:
    """A `file.py:name` in a file of settings is first looked for beside that file."""
    if isinstance(value, list):
        return [_beside(each, folder) for each in value]
    is_code = isinstance(value, str) and re.match(CODE_NAME, value)
    return os.path.normpath(folder / value) if is_code and (folder / value.rpartition(":")[0]).is_file() else value


def _named(value: Any, key: str) -> Any:
    if isinstance(value, list | tuple):
        return [_named(each, f"{key}[{at}]") for at, each in enumerate(value)]
    return name_object(value, key) if callable(value) else value


def resolve(flat: Mapping[str, Any], folder: Path) -> RunSettings:
    """Return the settings that these keys and their `preset` give. A file that it names is looked for in `folder`."""
    merged = _inherit(flat, folder)
    return validate(find_recipe(str(merged.get("recipe"))).settings, merged)


def load_settings(source: Any, overrides: Mapping[str, Any]) -> RunSettings:
    """Return a run's settings.

    `source` is a preset, a file or a recipe. A setting that names code may be given the Python object itself.
    """
    if "preset" in overrides:
        raise RejoinderError("Name the preset first, and not as a setting.")
    flat = {key: _named(value, key) for key, value in flatten(overrides).items()}
    return resolve(
        {"preset": name_object(source, "recipe") if isinstance(source, Recipe) else str(source), **flat}, Path()
    )
