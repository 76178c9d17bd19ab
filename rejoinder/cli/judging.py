"""Commands that judge replies, and set two agents against each other."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rejoinder.cli.options import AsJson, DataFile, Given, Precision, Seed, SettingsFile, settings_of, use_of

_SHARES = ("win", "lose", "tie", "preferred")
_HEADINGS = ("win", "lose", "tie", "wins among the decided")
_Judging = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="`judge.*`, and `data.*` for reading files.")
]


def _shares(tally: dict[str, Any]) -> list[Any]:
    from rejoinder.recipes.weasul.verdicts import with_interval

    return [tally["count"], *(with_interval(tally, name) for name in _SHARES)]


def judge(
    data: DataFile,
    overrides: _Judging = None,
    modules: Annotated[
        str | None, typer.Option(help="A WeaSuL run, whose quality modules score the replies too.")
    ] = None,
    precision: Precision = "fp32",
) -> None:
    """Score each dialogue's last reply. Where records have a `rating`, also say how well the scores agree with it."""
    from rejoinder.data.ratings import correlations, last_reply
    from rejoinder.data.reading import read_dialogues
    from rejoinder.display import print_json
    from rejoinder.rewards.settings import JudgeSettings

    settings = settings_of(overrides, judge=JudgeSettings())
    replies = [*map(last_reply, read_dialogues(data, settings.data))]
    from rejoinder.recipes.weasul.judging import judge_replies

    lines = []
    for line in judge_replies(replies, settings.judge, modules, precision):
        print_json(line)
        lines.append(line)
    for sentence in correlations(lines):
        print(sentence, file=sys.stderr)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="An agent's run folder, its model/, or a chat model.")],
    second: Annotated[
        str, typer.Argument(metavar="B", help="The baseline. Both meet the same user, and decode alike.")
    ],
    overrides: _Judging = None,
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
    if "judge" in result:
        name = display.plain(result["judge"]["id"])
        print(f"A model's judgements, not people's, from A's side. The judge is {name}. Intervals are 95%.\n")
    else:
        print("By the rewards in the settings, from A's side. Intervals are 95%.\n")
    by_length = [[f"A's replies are {name}", *_shares(tally)] for name, tally in result.get("by_length", {}).items()]
    display.print_table(("conversations", "count", *_HEADINGS), [["all", *_shares(result)], *by_length])
    print()
    ours, theirs = result["agents"]
    display.print_table(("figure", "A", "B"), [[name, ours.get(name), theirs.get(name)] for name in ours | theirs])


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
