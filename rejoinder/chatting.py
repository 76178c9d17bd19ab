"""A conversation with a model, in the terminal."""

import sys
from collections.abc import Callable
from typing import Any

import rejoinder
from rejoinder import display
from rejoinder.data.formats import from_messages
from rejoinder.data.records import Entry


def _hear(role: str, messages: list[Entry]) -> bool:
    """Add a typed line, unless it is empty, and return whether the input goes on."""
    print(f"{role}: ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        print(file=sys.stderr)
    elif line.strip():
        messages.append({"role": role, "content": line.strip()})
    return bool(line)


def _as_the_user(messages: list[Entry], respond: Callable[[], list[Entry]]) -> None:
    print("You are the user. Ctrl-D ends.", file=sys.stderr)
    while _hear("user", messages):
        for entry in respond() if messages and messages[-1]["role"] == "user" else ():
            print(f"{entry['role']}: {display.scored(entry)}", flush=True)
            messages.append(entry)


def with_agent(model: str, given: Any, messages: list[Entry], seed: int, precision: str) -> None:
    given()
    agent = rejoinder.Agent.load(model, precision)

    def respond() -> list[Entry]:
        starter = from_messages(messages).next_turn()
        return next(agent.simulate([starter], seed + len(messages), turns=1))["messages"][-1:]

    _as_the_user(messages, respond)


def with_assistant(model: str, given: Any, messages: list[Entry], seed: int, precision: str) -> None:
    assistant = rejoinder.Assistant.load(model, given.overrides, preset=given.preset, precision=precision)
    temperature = assistant.settings.agent.temperature * ("agent.temperature" in given.overrides)
    with assistant.conversation() as respond:
        _as_the_user(messages, lambda: respond(messages, temperature, None, seed + len(messages)))


def with_producer(model: str, given: Any, messages: list[Entry], seed: int, precision: str) -> None:
    given()
    producer = rejoinder.QueryProducer.load(model, precision)
    print("You are both sides. An empty line passes, and Ctrl-D ends.", file=sys.stderr)
    while _hear("user", messages):
        print(f"query: {display.plain(producer.query(messages) if messages else '') or '(no search)'}", flush=True)
        if not _hear("assistant", messages):
            return
