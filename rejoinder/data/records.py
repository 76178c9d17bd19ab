"""What every format is read into."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

Role = Literal["user", "assistant"]
Queries = tuple[str, ...]


class Message(NamedTuple):
    role: Role
    content: str
    queries: Queries | None = None
    """The acceptable search queries for this reply. None is unlabelled."""


class Turn(NamedTuple):
    """One assistant reply, and all that came before it."""

    dialogue: int | str
    position: int
    """The reply's place among the dialogue's utterances, from 0."""
    context: str
    messages: tuple[Message, ...]
    """Shared by a dialogue's turns, so that listing them is linear in its length. Read `history`, not this."""

    def history(self, limit: int | None = None) -> tuple[Message, ...]:
        """The messages before the reply, or the last `limit` of them."""
        return self.messages[0 if limit is None else max(0, self.position - limit) : self.position]

    @property
    def response(self) -> str:
        return self.messages[self.position].content

    @property
    def queries(self) -> Queries:
        return self.messages[self.position].queries or ()


class Dialogue(NamedTuple):
    id: int | str
    context: str
    """What a leading system message says, such as a persona."""
    messages: tuple[Message, ...]
    single_turn: bool = False
    """A row of a file that has a turn a row: only the last message is a target, and other rows may share the id."""

    def turns(self) -> Iterator[Turn]:
        for position in range(len(self.messages) - 1 if self.single_turn else 0, len(self.messages)):
            if self.messages[position].role == "assistant":
                yield Turn(self.id, position, self.context, self.messages)

    def next_turn(self) -> Turn:
        """The reply that is not yet written."""
        return Turn(self.id, len(self.messages), self.context, self.messages)

    def without_queries(self) -> "Dialogue":
        if all(message.queries is None for message in self.messages):
            return self
        return self._replace(messages=tuple(Message(role, content) for role, content, _ in self.messages))
