"""People's ratings of replies, and how well a judge's scores agree with them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rejoinder.data.formats.fields import plain_name
from rejoinder.data.records import Dialogue, Turn
from rejoinder.errors import RejoinderError


class Reply(NamedTuple):
    line: dict[str, Any]
    """Its dialogue's id, and any rating."""
    turn: Turn | None
    """None where no reply of the assistant follows another message."""


def last_reply(dialogue: Dialogue) -> Reply:
    """Return the assistant's last reply. A `rating` may be a field of the record, or of that message."""
    at = max((at for at, message in enumerate(dialogue.messages) if message.role == "assistant"), default=0)
    fields = {**(dialogue.extra or {}), **((at and dialogue.messages[at].extra) or {})}
    given = next((value for name, value in fields.items() if plain_name(name) == "rating"), None)
    try:
        rating = math.nan if given is None or not str(given).strip() else float(given)
    except (TypeError, ValueError):
        raise RejoinderError(f"Dialogue {dialogue.id} has the rating {given!r}. Write a number, such as 4.5.") from None
    line = {"dialogue": dialogue.id} | ({"rating": rating} if math.isfinite(rating) else {})
    return Reply(line, Turn(dialogue.id, at, dialogue.context, dialogue.messages) if at else None)


def correlations(lines: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield a sentence for each kind of score, on how well it agrees with the ratings."""
    from scipy.stats import pearsonr, spearmanr

    rated = [line for line in lines if "rating" in line]
    for name in dict.fromkeys(name for line in rated for name in line if name not in ("dialogue", "rating")):
        pairs = np.array([(line[name], line["rating"]) for line in rated if line.get(name) is not None])
        if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
            yield f"{name}: no correlation, which needs three rated replies, and scores and ratings that vary."
        else:
            found = f"Spearman {spearmanr(*pairs.T)[0]:.3f}, Pearson {pearsonr(*pairs.T)[0]:.3f}"
            yield f"{name}: {found}, with the ratings of {len(pairs):,} replies."
