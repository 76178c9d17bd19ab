"""Words, for overlap measures that ignore case and punctuation."""

import re

_CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
_WORD = re.compile(rf"[{_CHINESE}]|[^\W_{_CHINESE}]+")


def words(text: str) -> list[str]:
    """Lower-cased runs of letters and digits. Each Chinese character is a word."""
    return _WORD.findall(text.lower())
