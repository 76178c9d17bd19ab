"""What every format is read into."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from rejoinder.errors import RejoinderError

Role = Literal["user", "assistant"]
Queries = tuple[str, ...]
Extra = Mapping[str, Any]
Targets = Literal["assistant", "last", "both"]
Entry = dict[str, Any]
"""A message of any role, as OpenAI's API writes it."""


def one_line(text: str) -> str:
    return " ".join(text.split())


class Message(NamedTuple):
    """An utterance: what the user says, or the assistant's reply together with all that it did on the way."""

    role: Role
    content: str
    queries: Queries | None = None
    """The acceptable search queries for this reply. None is unlabelled, and () says that it needs no search."""
    before: tuple[Entry, ...] = ()
    """The tool calls, their results and the later system messages that came just before it."""
    extra: Extra | None = None
    learned: bool = True
    """A reply that the file rejects is only history."""

    @property
    def text(self) -> str:
        """All that the speaker said, on one line. It includes any words that went with a tool call."""
        said = (entry["content"] for entry in self.before if entry["role"] == "assistant")
        return one_line(" ".join([*said, self.content]) if self.before else self.content)

    @property
    def tool_text(self) -> str:
        """The tool results and system messages that came before it, on one line."""
        return one_line(" ".join(entry["content"] for entry in self.before if entry["role"] != "assistant"))

    def entries(self) -> list[Entry]:
        """Return it as the log had it. A tool call that no reply followed gets no empty one."""
        if not self.content and any(entry["role"] == "assistant" for entry in self.before):
            return list(self.before)
        return [*self.before, {"role": self.role, "content": self.content, **(self.extra or {})}]


def as_entries(context: str, messages: Iterable[Message]) -> list[Entry]:
    opening = [{"role": "system", "content": context}] * bool(context)
    return opening + [entry for message in messages for entry in message.entries()]


class Turn(NamedTuple):
    """One assistant reply, and all that came before it."""

    dialogue: int | str | None
    position: int
    """The reply's place among the dialogue's utterances, from 0."""
    context: str
    messages: tuple[Message, ...]
    """Shared by a dialogue's turns, so that listing them is linear in its length. Read `history`, not this."""
    extra: Extra | None = None
    pending: tuple[Entry, ...] = ()
    """The tool calls, results and system messages that stand between the history and the reply."""

    def entries(self) -> list[Entry]:
        """Return all that a chat model reads before it writes the reply."""
        return [*as_entries(self.context, self.history()), *self.pending]

    def history(self, limit: int | None = None) -> tuple[Message, ...]:
        """The messages before the reply, or the last `limit` of them."""
        return self.messages[0 if limit is None else max(0, self.position - limit) : self.position]

    def nearby(self) -> tuple[Message, ...]:
        """The reply, with up to ten messages on each side. Only a teacher may read these."""
        return self.messages[max(0, self.position - 10) : self.position + 11]

    @property
    def response(self) -> str:
        return self.messages[self.position].text

    @property
    def queries(self) -> Queries:
        return self.messages[self.position].queries or ()

    @property
    def labelled(self) -> bool:
        return self.messages[self.position].queries is not None

    def labelled_as(self, queries: Queries) -> "Turn":
        return self._replace(messages=(*self.history(), Message("assistant", self.response, queries)))


def dialogues_of(turns: Iterable[Turn]) -> list[tuple[Message, ...]]:
    """Return the messages of each dialogue that these turns are from, once."""
    return list({id(turn.messages): turn.messages for turn in turns}.values())


class Dialogue(NamedTuple):
    id: int | str | None
    """None only until the reader numbers it."""
    context: str
    """What a leading system message says, such as a persona."""
    messages: tuple[Message, ...]
    targets: Targets = "assistant"
    """Which messages are turns. `last` is a row of a file that has a turn a row, and other rows may share its id."""
    extra: Extra | None = None
    after: tuple[Entry, ...] = ()
    """The system messages and tool results that follow the last utterance."""

    @property
    def single_turn(self) -> bool:
        return self.targets == "last"

    def turns(self) -> Iterator[Turn]:
        sides = {"assistant": self.messages}
        if self.targets == "both":  # Whoever is about to speak is the assistant.
            sides["user"] = tuple(m._replace(role="assistant" if m.role == "user" else "user") for m in self.messages)
        for position in range(max(0, len(self.messages) - 1) if self.single_turn else 0, len(self.messages)):
            if self.messages[position].learned and (messages := sides.get(self.messages[position].role)):
                yield Turn(self.id, position, self.context, messages, self.extra)

    def next_turn(self) -> Turn:
        """Return the reply that is not yet written."""
        if not (self.context or any(message.text for message in self.messages)):
            raise RejoinderError(f"Conversation {self.id} is empty, so there is nothing to search for.")
        return Turn(self.id, len(self.messages), self.context, self.messages, self.extra, self.after)

    def opening(self) -> Turn:
        """Return the assistant's first reply to the user, as a task. If no user speaks, it has no history."""
        roles = [message.role for message in self.messages] + ["assistant"]
        end = next((at for at in range(1, len(roles)) if roles[at - 1 : at + 1] == ["user", "assistant"]), 0)
        return Turn(self.id, end, self.context, self.messages[:end], self.extra)

    def without_queries(self, keep_skips: bool = False) -> "Dialogue":
        """Return the dialogue with no labels. With `keep_skips`, a reply still shows whether it searched."""
        if all(message.queries is None for message in self.messages):
            return self
        labels = ((m.queries and ("",)) if keep_skips else None for m in self.messages)
        return self._replace(messages=tuple(m._replace(queries=q) for m, q in zip(self.messages, labels, strict=True)))
