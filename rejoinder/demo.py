"""Each use on the bundled sample, and a look at what the models learned."""

import shlex
import sys

import rejoinder
from rejoinder import display
from rejoinder.actors.cluster import connect
from rejoinder.data.reading import read_labelled
from rejoinder.recipes.weasul.data import read_conversations

_QUERIES_SHOWN = 4


def _show_queries(model: str) -> None:
    turns = read_labelled("sample:queries_test")[:_QUERIES_SHOWN]
    for turn, (query,) in zip(turns, rejoinder.QueryProducer.load(model).for_turns(turns), strict=True):
        print()
        for message in turn.history():
            print(f"  {message.role:>9}: {message.content}")
        print(f"      query: {display.plain(query)}")


def run_demo(out: str) -> None:
    with connect(address=None):
        summaries = [
            rejoinder.train(f"{recipe}-demo", out=f"{out}/{recipe}") for recipe in ("semidqg-rag", "semidqg", "weasul")
        ]
    print("\nSemiDQG: a query producer for an index, from logs and passages with no labels")
    display.print_summary(summaries[0])
    _show_queries(f"{out}/semidqg-rag")

    print("\nSemiDQG: a language model that writes queries, from a few labels")
    display.print_summary(summaries[1])
    _show_queries(f"{out}/semidqg")

    print("\nWeaSuL: a dialogue agent, trained from scratch on a few hundred dialogues")
    display.print_summary(summaries[2])
    print()
    starter = read_conversations("sample:chat_test")[0].opening()
    for message in next(rejoinder.Agent.load(f"{out}/weasul").simulate([starter]))["messages"]:
        print(f"  {message['role']:>9}: {display.scored(message)}")

    command = sys.argv[0] if sys.argv[0].endswith("rejoinder") else "rejoinder"
    print(f"\nTry next:\n  {shlex.join([command, 'evaluate', f'{out}/semidqg-rag', 'sample:queries_test'])}")
