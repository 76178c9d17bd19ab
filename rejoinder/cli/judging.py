"""Commands that set two agents against each other."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rejoinder.cli.options import AsJson, Given, Precision, Seed, SettingsFile, use_of

_SHARES = ("win", "lose", "tie", "preferred")
_HEADINGS = ("win", "lose", "tie", "wins among the decided")


def _shares(tally: dict[str, Any]) -> list[Any]:
    from rejoinder.recipes.weasul.verdicts import with_interval

    return [tally["count"], *(with_interval(tally, name) for name in _SHARES)]


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="An agent's run folder, its model/, or a chat model.")],
    second: Annotated[
        str, typer.Argument(metavar="B", help="The baseline. Both meet the same user, and decode alike.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="`judge.*`, and `data.*` for reading files.")
    ] = None,
    starters: Annotated[
        str | None, typer.Option(help="Conversations to open with. Default: A's test dialogues.")
    ] = None,
    num_dialogues: Annotated[int, typer.Option(min=1, help="The most starters that are used.")] = 500,
    sheets: Annotated[str | None, typer.Option(help="Also write blind A/B sheets for people, in this folder.")] = None,
    settings: SettingsFile = None,
    as_json: AsJson = False,
    seed: Seed = 0,
    precision: Precision = "fp32",
) -> None:
    """Let two agents talk from the same starters, and see which does better, by a judge or by your rewards."""
    from rejoinder import display
    from rejoinder.recipes.weasul.sheets import require_empty, write_sheets

    use = use_of(first, "compare")
    if sheets:
        require_empty(Path(sheets).expanduser())
    result = use([first, second], starters, Given(overrides, settings), num_dialogues, seed, precision)
    if sheets:
        write_sheets(Path(sheets).expanduser(), result["conversations"], [first, second])
    if as_json:
        return display.print_json(result)
    if judge := result.get("judge"):
        print(f"A model's judgements, not people's, from A's side. Judge {judge['id']}. Intervals are 95%.\n")
    else:
        print("By the rewards in the settings, from A's side. Intervals are 95%.\n")
    by_length = [[f"A's replies are {name}", *_shares(tally)] for name, tally in result.get("by_length", {}).items()]
    display.print_table(("conversations", "count", *_HEADINGS), [["all", *_shares(result)], *by_length])
    print()
    ours, theirs = result["agents"]
    display.print_table(("figure", "A", "B"), [[name, ours.get(name), theirs.get(name)] for name in ours | theirs])
    if judge:
        print()
        display.print_table(("the judge, on human turns that it has not seen", ""), list(judge["check"].items()))


def votes(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The folder of `compare --sheets`, or its key.json.")],
    files: Annotated[list[str], typer.Argument(metavar="SHEET...", help="Filled sheets: a file for each rater.")],
    as_json: AsJson = False,
) -> None:
    """Read people's filled sheets into majority votes, and their agreement."""
    from rejoinder import display
    from rejoinder.recipes.weasul.sheets import count_votes

    result = count_votes(Path(key).expanduser(), files)
    if as_json:
        return display.print_json(result)
    print(display.plain("From the side of {}, against {}. Intervals are 95%.\n".format(*result["agents"])))
    rows = [[name, *_shares(tally), tally["votes"], tally["kappa"]] for name, tally in result["measures"].items()]
    display.print_table(("measure", "items", *_HEADINGS, "votes", "Fleiss' κ"), rows)
