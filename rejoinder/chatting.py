"""A conversation with a model, in the terminal."""

import sys

from rejoinder import Agent, QueryProducer, display
from rejoinder.data.formats import from_messages


def _hear(role: str, messages: list[dict[str, str]]) -> bool:
    """Whether the input goes on. An empty line adds nothing."""
    print(f"{role}: ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        print(file=sys.stderr)
    elif line.strip():
        messages.append({"role": role, "content": line.strip()})
    return bool(line)


def with_agent(model: str, seed: int, precision: str) -> None:
    agent = Agent.load(model, precision)
    print("You are the user. Ctrl-D ends.", file=sys.stderr)
    messages: list[dict[str, str]] = []
    while _hear("user", messages):
        if messages and messages[-1]["role"] == "user":
            starter = from_messages(messages).next_turn()
            reply = next(agent.simulate([starter], seed + len(messages), turns=1))["messages"][-1]
            print(f"assistant: {display.scored(reply)}", flush=True)
            messages.append({"role": "assistant", "content": reply["content"]})


def with_producer(model: str, seed: int, precision: str) -> None:
    producer = QueryProducer.load(model, precision)
    print("You are both sides. An empty line passes, and Ctrl-D ends.", file=sys.stderr)
    messages: list[dict[str, str]] = []
    while _hear("user", messages):
        print(f"query: {display.plain(producer.query(messages) if messages else '') or '(no search)'}", flush=True)
        if not _hear("assistant", messages):
            return
