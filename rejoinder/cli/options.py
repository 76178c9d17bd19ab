"""Arguments that several commands take."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from rejoinder.errors import RejoinderError

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run's folder, or its model/.")]
AnyModel = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run's folder, its model/, or a Hugging Face chat model.")
]
DataFile = Annotated[str, typer.Argument(metavar="DATA", help="A file of conversations, or - for standard input.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="See `rejoinder settings`.")]
Address = Annotated[str | None, typer.Option(help="Join this Ray cluster, such as `auto`.")]
Local = Annotated[bool, typer.Option("--local", help="Run in this one process, with no Ray, for debugging.")]
Precision = Annotated[str, typer.Option(help="fp32, bf16, int8, or auto: bf16 where the hardware has it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Preset = Annotated[str, typer.Argument(metavar="PRESET_OR_YAML", help="Such as semidqg-cpu or weasul-cpu.")]
Seed = Annotated[int, typer.Option(help="Seeds the sampling.")]
Reading = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="How to read the file, such as data.format=flat.")
]


SettingsFile = Annotated[
    str | None,
    typer.Option("--settings", help="For a chat model: a file with its environment, such as a run's settings.yaml."),
]


class Given:
    """The settings on a command's line."""

    def __init__(self, arguments: Sequence[str] | None, preset: str | None = None) -> None:
        from rejoinder.settings import parse_overrides

        self.overrides, self.preset = parse_overrides(arguments or []), preset

    def __call__(self, **groups: Any) -> Any:
        """Return the groups that a command heeds, each given as its defaults. Any other key is an error."""
        from pydantic import create_model

        from rejoinder.data.settings import ReadSettings
        from rejoinder.settings import Settings, validate

        if self.preset:
            raise RejoinderError("--settings is for an assistant or a plain chat model.")
        fields: dict[str, Any] = {
            name: (type(each), each) for name, each in ({"data": ReadSettings()} | groups).items()
        }
        return validate(create_model("Groups", __base__=Settings, **fields), self.overrides)


def settings_of(arguments: Sequence[str] | None, **groups: Any) -> Any:
    return Given(arguments)(**groups)


def use_of(model: str, command: str) -> Any:
    """Return the function with which a model's recipe does this command."""
    from rejoinder.recipes.exports import recipe_of

    if not (use := getattr(recipe := recipe_of(model), command)):
        raise RejoinderError(f"{model} is {recipe.product}, and this needs a dialogue agent.")
    return use
