"""The base of every group of settings, and how YAML and `key=value` arguments become one."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rejoinder.errors import RejoinderError

Precision = Literal["auto", "fp32", "bf16"]
FrozenPrecision = Literal["auto", "fp32", "bf16", "int8"]
CODE_NAME = r"^(.+\.py:\w+|python:.+)$"
"""How a setting names the user's code: by its file, or as an object that was given to `train`."""
CodeNames = Annotated[
    tuple[Annotated[str, Field(pattern=CODE_NAME)], ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)
]


class Settings(BaseModel):
    """A docstring under a field is that setting's documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            tree = yaml.load(file, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise RejoinderError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(tree, dict):
        raise RejoinderError(f"{path} must hold `key: value` settings.")
    return tree


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a whole group of settings in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, leaf = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[leaf] = value
    return tree


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse `key=value` arguments. A value stays text for its setting to read, but for `null` and `[a, list]`."""
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise RejoinderError(f"Expected key=value, but got `{argument}`.")
        try:
            overrides[key] = yaml.safe_load(value) if value == "null" or value.startswith("[") else value
        except yaml.YAMLError:
            raise RejoinderError(f"`{argument}`: write a list as [a, b].") from None
    return overrides


def describe(schema: type[Settings], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted key of a schema, with its documentation."""
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from describe(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, " ".join((field.description or "").split())


def grouped(schema: type[Settings], main: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the keys and their documentation under headings: the main ones, and then each group's others."""
    known = dict(describe(schema))
    groups = {"The main settings": {key: known.pop(key) for key in main}} if main else {}
    for key, meaning in known.items():
        groups.setdefault(key.partition(".")[0] if "." in key else "General", {})[key] = meaning
    return groups


def _problem(error: Mapping[str, Any]) -> str:
    """One that is between settings names them itself, and has a whole group as its input."""
    key, cause = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    return f"{key or 'combination'}: {cause}" + (
        "" if isinstance(error["input"], dict) else f" (got {error['input']!r})"
    )


def validate(schema: type[S], flat: Mapping[str, Any]) -> S:
    """Settings from dotted keys, laid over the schema's defaults."""
    known = dict(describe(schema))
    for key in flat:
        if key not in known:
            same_name = [name for name in known if name.endswith(f".{key}") or name.startswith(f"{key}.")]
            near = same_name or difflib.get_close_matches(key, known, n=1)
            raise RejoinderError(f"Unknown setting `{key}`." + (f" Did you mean {' or '.join(near)}?" if near else ""))
    try:
        return schema.model_validate(nest(flatten(schema().model_dump()) | dict(flat)))
    except ValidationError as error:
        problems = (_problem(each) for each in error.errors())
        raise RejoinderError("Bad setting " + "\nBad setting ".join(problems)) from None
