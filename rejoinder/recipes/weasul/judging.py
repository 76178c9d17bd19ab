"""The judge in use: on a file of dialogues, and on two agents' conversations."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rejoinder.actors.worker import Part
from rejoinder.data.ratings import Reply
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


def judge_replies(
    replies: Iterable[Reply], settings: JudgeSettings, modules: str | None, precision: str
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
