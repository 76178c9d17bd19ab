"""Text as words, for overlap measures that ignore case and punctuation, and as something safe to show."""

import re
from collections.abc import Sequence
from itertools import islice

CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
_WORD = re.compile(rf"[{CHINESE}]|[^\W_{CHINESE}]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Spell out control characters, which a terminal, a page or a spreadsheet would obey or choke on."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def words(text: str) -> list[str]:
    """Return the lower-cased runs of letters and digits. Each Chinese character is a word."""
    return _WORD.findall(text.lower())


def first_words(text: str, count: int) -> tuple[str, int]:
    """The text up to the end of that many words, or all of it if it has no more, and how many words that is."""
    found = list(islice(_WORD.finditer(text), count + 1))
    return (text, len(found)) if len(found) <= count else (text[: found[count].start()].rstrip(), count)


def mostly_chinese(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(re.search(f"[{CHINESE}]", text)) for text in texts) > len(texts)
