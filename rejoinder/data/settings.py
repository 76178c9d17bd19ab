"""How files are read."""

from typing import Literal

from rejoinder.settings import Settings

FormatName = Literal[
    "chat", "sharegpt", "message_rows", "flat", "kilt", "woi", "wow", "dusinc", "kdconv",
    "dailydialog", "personachat", "gutenberg"
]  # fmt: skip


class Columns(Settings):
    """The names of a table's columns, or of the fields of a JSON record and its messages. Case does not matter."""

    messages: str | None = None
    """A dialogue's list of messages. Default: messages, conversation, dialog, turns or a similar name."""
    id: str | None = None
    """The dialogue that a row belongs to. Default: dialogue_id, conversation_id, session_id or a similar name."""
    order: str | None = None
    """A number or a time that orders a dialogue's rows. Default: turn or position, or none."""
    role: str | None = None
    """Who speaks. Default: role, speaker, sender, from, author or type."""
    content: str | None = None
    """What is said. Default: content, text, message, utterance, value, body or parts."""
    history: str | None = None
    """A turn's earlier utterances, one a line. Default: dialogue or history, and context beside a rewrite."""
    question: str | None = None
    """The user's message that ends a turn's history, if it stands apart. Default: question."""
    response: str | None = None
    """A turn's reply. Default: response, reply or answer."""
    query: str | None = None
    """The search query. Default: query, search_query or rewrite."""


class ReadSettings(Settings):
    format: FormatName | None = None
    """The files' format. Default: it is recognised from each file's first record."""
    columns: Columns = Columns()
    user_roles: tuple[str, ...] = ("user", "human", "customer")
    """What the logs call the user."""
    assistant_roles: tuple[str, ...] = ("assistant", "gpt", "bot", "model", "agent")
    """What the logs call the assistant."""
    search_tools: tuple[str, ...] = ()
    """Tools whose calls label the reply that follows them."""
    search_argument: str = "query"
    """The argument of those tools that holds the query."""
    absent_query: Literal["unlabelled", "no_search"] = "unlabelled"
    """What an assistant turn with no query means. A null query is unlabelled either way."""
    skip_bad: bool = False
    """List each bad record on standard error and go on without it, rather than stop."""
