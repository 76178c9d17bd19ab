"""Both jobs on the bundled sample, and a look at what the models learned."""

import shlex
import sys

import rejoinder
from rejoinder import display
from rejoinder.actors.cluster import connect
from rejoinder.data.reading import read_labelled

_QUERIES_SHOWN, _CONVERSATIONS_SHOWN = 4, 2


def _show_queries(model: str) -> None:
    turns = read_labelled("sample:queries_test")[:_QUERIES_SHOWN]
    for turn, (query,) in zip(turns, rejoinder.QueryProducer.load(model).for_turns(turns), strict=True):
        print()
        for message in turn.history():
            print(f"  {message.role:>9}: {message.content}")
        print(f"      query: {display.plain(query)}")


def _show_conversations(model: str) -> None:
    assistant = rejoinder.Assistant.load(model, preset="agent-demo", precision="auto")
    for episode in assistant.play(assistant.tasks("sample:parcels_test")[:_CONVERSATIONS_SHOWN], measuring=True):
        print()
        for message in episode.messages[1:]:
            print(f"  {message['role']:>9}: {display.scored(message)}")


def run_demo(out: str) -> None:
    with connect(address=None):
        retrieval, agent = (rejoinder.train(f"{name}-demo", out=f"{out}/{name}") for name in ("semidqg-rag", "agent"))
    print("\nA query producer for an index, from logs and passages with no labels")
    display.print_summary(retrieval)
    _show_queries(f"{out}/semidqg-rag")

    print("\nAn assistant with a tool, from logs and from conversations with a simulated customer")
    display.print_summary(agent)
    _show_conversations(f"{out}/agent")

    command = sys.argv[0] if sys.argv[0].endswith("rejoinder") else "rejoinder"
    print(f"\nTry next:\n  {shlex.join([command, 'evaluate', f'{out}/semidqg-rag', 'sample:queries_test'])}")
    print(f"  {shlex.join([command, 'chat', f'{out}/agent', '--settings', 'agent-demo'])}")
