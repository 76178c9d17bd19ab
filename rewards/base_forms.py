"""Queries that name a thing as a title or an index does: "twin", where people type "twins"."""

import re

from rejoinder.data.records import Turn
from rejoinder.data.words import words

_ENDING = re.compile(r"\b(\w{3,}?)['’]?s\b")


def base_form(query: str, turn: Turn) -> str:
    """A word loses its final s only if the dialogue also has it without, which spares "physics" and "the beatles"."""
    said = {word for message in turn.nearby() for word in words(message.text)}
    return _ENDING.sub(lambda match: match[1] if match[1].lower() in said else match[0], query)
