"""The passages of the user's index."""

from typing import Any, NamedTuple

from rejoinder.data.formats.fields import plain_name
from rejoinder.data.reading import parse_records
from rejoinder.errors import RejoinderError

_IDS = ("id", "doc_id", "passage_id", "chunk_id", "document_id")
_TEXTS = ("text", "contents", "content", "page_content", "passage", "body")


class Passages(NamedTuple):
    ids: list[str]
    titles: list[str]
    texts: list[str]

    def whole(self, at: int) -> str:
        """Return what a retriever indexes: the title and the text."""
        return f"{self.titles[at]} {self.texts[at]}".strip()


def as_id(value: Any) -> str:
    """An id is the same whether a file holds it as text or as a number."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _passage(record: Any) -> tuple[str | None, str, str]:
    fields = {plain_name(name).strip("_"): value for name, value in record.items()}
    if not (text := next((name for name in _TEXTS if name in fields), None)):
        raise ValueError(f'a passage needs a "text", and this has only {", ".join(record)}')
    own = next((fields[name] for name in _IDS if name in fields), None)
    return None if own in (None, "") else as_id(own), str(fields.get("title") or ""), str(fields[text] or "")


def read_passages(source: str) -> Passages:
    """Read BEIR's `_id`, `title` and `text`. Passages that have no id are numbered from 0."""
    found, seen = Passages([], [], []), set()
    for number, (own, title, text) in enumerate(parse_records(source, _passage, _TEXTS)):
        if (name := str(number) if own is None else own) in seen:
            raise RejoinderError(f"{source} has two passages with the id {name!r}.")
        seen.add(name)
        for column, value in zip(found, (name, title, text), strict=True):
            column.append(value)
    if not any(found.texts):
        raise RejoinderError(f"{source} holds no passages.")
    return found
