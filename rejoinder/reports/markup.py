"""HTML in which text is escaped unless it was made here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from rejoinder.data.words import plain
from rejoinder.reports.summary import cell


class Html(str):
    """Markup that is safe to put in a page."""


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(plain(str(value)))}"' for key, value in attributes.items()
    )
    inner = "".join(child if isinstance(child, Html) else escape(plain(cell(child))) for child in children)
    return Html(f"<{name}{settings}>{inner}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    body = (tag("tr", *(tag("td", value, dir="auto") for value in row)) for row in rows)
    return tag("div", tag("table", tag("tr", *(tag("th", heading) for heading in headings)), *body), class_="wide")
