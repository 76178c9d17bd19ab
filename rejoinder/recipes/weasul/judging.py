"""The judge in use: on a file of dialogues, and on two agents' conversations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rejoinder.actors.worker import Part
from rejoinder.data.records import Dialogue, Turn
from rejoinder.data.streams import chunks
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.language_models import is_causal
from rejoinder.policies.episodes import Episode
from rejoinder.recipes.exports import local_pool
from rejoinder.recipes.pretrained import gather_language_model, public_name
from rejoinder.rewards.judge import EndpointJudge, LanguageJudge, Pair
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.progress import progress
from rejoinder.scratch import scratch_folder

_REPLIES_AT_ONCE = 64


class Judge:
    def __init__(self, settings: JudgeSettings, precision: str) -> None:
        self.margin, self.endpoint = settings.margin, EndpointJudge(settings) if settings.url else None
        self.description = {"id": settings.model or public_name(settings.language_model)}
        if not self.endpoint:
            with scratch_folder() as scratch:
                self._pool, self._model = local_pool(precision), Part(LanguageJudge, scratch / "model")
                _gather(settings.language_model, scratch / "model")
                self._pool.run(bool, self._model)

    def scores(self, pairs: Sequence[Pair]) -> list[float]:
        return self.endpoint(pairs) if self.endpoint else self._pool.run(self._model, pairs)

    def _of_conversations(self, played: Sequence[Episode]) -> np.ndarray:
        """Return each conversation's mean score over the agent's turns."""
        said = [[text for _, text in each.utterances(step.position + 1)] for each in played for step in each.steps]
        found = []
        with progress("judging", len(said), "replies") as advance:
            for chunk in chunks(map(Pair.last, said), _REPLIES_AT_ONCE):
                found += self.scores(chunk)
                advance(len(chunk))
        scores = iter(found)
        return np.array([fmean(next(scores) for _ in each.steps) for each in played])

    def compare(self, played: Sequence[Sequence[Episode]]) -> tuple[np.ndarray, list[dict[str, float]]]:
        """Return 1, −1 or 0 as each of the first side's conversations wins, loses or ties, and each side's figures."""
        if self.endpoint:
            return self.endpoint.prefer(*([each.utterances() for each in side] for side in played)), [{}, {}]
        first, second = scores = [*map(self._of_conversations, played)]
        verdicts = np.sign(first - second) * (np.abs(first - second) > self.margin)
        return verdicts, [{"score": float(each.mean())} for each in scores]


def _gather(name: str, folder: Path) -> None:
    gather_language_model(name, folder)
    if not is_causal(folder):
        raise RejoinderError(f"judge.language_model must be causal, and `{name}` is not.")


def _rating(dialogue: Dialogue) -> dict[str, float]:
    """A table's cell is text, and may be empty."""
    rating = next((value for name, value in (dialogue.extra or {}).items() if name.strip().lower() == "rating"), None)
    try:
        return {} if rating is None or rating == "" or np.isnan(float(rating)) else {"rating": float(rating)}
    except (TypeError, ValueError):
        raise RejoinderError(f"Dialogue {dialogue.id} has the rating {rating!r}, which is not a number.") from None


def last_replies(dialogues: Iterable[Dialogue]) -> Iterator[tuple[dict[str, Any], Turn | None]]:
    """Yield each dialogue's id and rating, with its assistant's last reply if one follows another message."""
    for each in dialogues:
        places = (at for at, m in enumerate(each.messages) if at and m.role == "assistant")
        at = max(places, default=0)
        yield {"dialogue": each.id, **_rating(each)}, Turn(each.id, at, each.context, each.messages) if at else None


def judge_replies(
    replies: Iterable[tuple[dict[str, Any], Turn | None]], settings: JudgeSettings, modules: str | None, precision: str
) -> Iterator[dict[str, Any]]:
    """Yield each line with its reply's `score`, and with the scores of a WeaSuL run's quality `modules`."""
    from rejoinder.recipes.weasul.trained import Agent

    agent, judge = Agent.load(modules, precision) if modules else None, Judge(settings, precision)
    for chunk in chunks(replies, _REPLIES_AT_ONCE):
        turns = [turn for _, turn in chunk if turn]
        pairs = [Pair.last([message.text for message in turn.messages[: turn.position + 1]]) for turn in turns]
        grades = agent.grade(turns) if agent and turns else [{}] * len(turns)
        found = ({"score": score, **own} for score, own in zip(pairs and judge.scores(pairs), grades, strict=True))
        yield from (line | (next(found) if turn else {"score": None}) for line, turn in chunk)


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
