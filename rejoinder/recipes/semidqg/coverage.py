"""What a model's tokenizer and token budgets make of the data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rejoinder.data.records import Turn
from rejoinder.data.streams import draw
from rejoinder.errors import RejoinderError
from rejoinder.policies.query.input import QueryInput
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.semidqg.data import Data
from rejoinder.recipes.semidqg.settings import InputBudgets

_MOST_UNKNOWN = 0.05
_TURNS_CHECKED = 2000
_CHARACTERS_CHECKED = 1000


class _Unknown(NamedTuple):
    share: float
    commonest: str


def _unknown(reader: QueryInput, turns: Sequence[Turn]) -> dict[str, _Unknown]:
    said = [text for turn in turns for text in (turn.response, *(message.text for message in turn.history(1)))]
    found = {}
    for kind, whole in (("utterances", said), ("queries", [query for turn in turns for query in turn.queries])):
        texts = [text[:_CHARACTERS_CHECKED] for text in whole]
        unknown, size = reader.unknown_text(texts), sum(len("".join(text.split())) for text in texts)
        found[kind] = _Unknown(
            len(unknown) / max(size, 1), " ".join(each for each, _ in Counter(unknown).most_common(8))
        )
    return found


def check_tokenizer(reader: QueryInput, data: Data) -> None:
    for split, turns in data._asdict().items():
        for kind, (share, commonest) in _unknown(reader, draw(turns, _TURNS_CHECKED, seed=0)).items():
            if share > _MOST_UNKNOWN:
                raise RejoinderError(
                    f"The model's tokenizer cannot represent {share:.0%} of the characters in the {split} {kind}, such "
                    f"as {commonest}. Set `model` to one for this language, or train with `scratch.tokenizer`."
                )


def fit_budgets(given: InputBudgets, tokenizer: Any, everything: Iterable[Turn]) -> InputSettings:
    """Return the settings, with each budget that is null taken from a sample of these turns."""
    turns = draw(everything, _TURNS_CHECKED, seed=0)

    def tokens(texts: Iterable[str], share: float, least: int, most: int, times: int = 1) -> int:
        sizes = [len(tokenizer.backend_tokenizer.encode(text[: 16 * most])) for text in texts]
        return int(np.clip(times * np.quantile(sizes or [0], share), least, most))

    recent = (" ".join([turn.context[:200], *(f"{m.role}: {m.text}" for m in turn.history(4))]) for turn in turns)
    budgets = {
        "source_tokens": given.source_tokens or tokens(recent, 0.75, 80, 192),
        "response_tokens": given.response_tokens or tokens((turn.response for turn in turns), 0.75, 40, 96),
        "query_tokens": given.query_tokens or tokens((query for t in turns for query in t.queries), 1, 32, 256, 2),
    }
    return InputSettings(**given.model_dump() | budgets)


def describe(tokenizer: Any, budgets: InputBudgets, everything: Iterable[Turn]) -> dict[str, Any]:
    """Return what `data stats` says of a tokenizer, from a sample of the turns."""
    if not (turns := draw(everything, _TURNS_CHECKED, seed=0)):
        return {}
    reader = QueryInput(tokenizer, fit_budgets(budgets, tokenizer, turns))
    queries = [query for turn in turns for query in turn.queries]
    figures: dict[str, Any] = {"truncated_share": fmean(source.truncated for source in reader.sources(turns))}
    if queries:
        figures["truncated_query_share"] = fmean(reader.cuts(query) for query in queries)
    for kind, (share, commonest) in _unknown(reader, turns).items():
        figures |= {f"unknown_share_of_{kind}": share, f"unknown_in_{kind}": commonest}
    return figures
