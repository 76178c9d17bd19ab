"""Both recipes on the bundled sample, and a look at what they learned."""

import shlex
import sys

import rejoinder
from rejoinder import display
from rejoinder.actors.cluster import connect
from rejoinder.data.reading import read_labelled
from rejoinder.recipes.weasul.data import read_conversations

_QUERIES_SHOWN = 4


def run_demo(out: str) -> None:
    with connect(address=None):
        summaries = [rejoinder.train(f"{recipe}-demo", out=f"{out}/{recipe}") for recipe in ("semidqg", "weasul")]

    print("\nSemiDQG: a query producer")
    display.print_summary(summaries[0])
    turns = read_labelled("sample:queries_test")[:_QUERIES_SHOWN]
    for turn, (query,) in zip(turns, rejoinder.QueryProducer.load(f"{out}/semidqg").for_turns(turns), strict=True):
        print()
        for message in turn.history():
            print(f"  {message.role:>9}: {message.content}")
        print(f"      query: {display.plain(query)}   (label: {turn.queries[0]})")

    print("\nWeaSuL: a dialogue agent, trained from scratch on a few hundred dialogues")
    display.print_summary(summaries[1])
    print()
    starter = read_conversations("sample:chat_test")[0].opening()
    for message in next(rejoinder.Agent.load(f"{out}/weasul").simulate([starter]))["messages"]:
        print(f"  {message['role']:>9}: {display.scored(message)}")

    command = sys.argv[0] if sys.argv[0].endswith("rejoinder") else "rejoinder"
    print(f"\nTry next:\n  {shlex.join([command, 'query', f'{out}/semidqg', 'sample:queries_test', '--top-k', '3'])}")
