"""Two agents in conversation with the same simulated user, before a frozen judge."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rejoinder.data.records import Dialogue
from rejoinder.data.settings import ReadSettings
from rejoinder.data.words import words
from rejoinder.environments.endings import StopRules
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import Episode
from rejoinder.recipes.catalogue import resolve
from rejoinder.recipes.exports import find_export
from rejoinder.recipes.weasul.data import Data, read, read_conversations
from rejoinder.recipes.weasul.judging import FrozenJudge
from rejoinder.recipes.weasul.metrics import conversation_metrics
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.recipes.weasul.trained import Agent
from rejoinder.recipes.weasul.verdicts import tally
from rejoinder.rewards.judge import Pair
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.files import read_json
from rejoinder.runs.migration import stored_settings

_PROBE = ["Where is the station?", "I like tea"]


class Arena:
    """The starters and the judge. What is not named comes from the files that a run was given."""

    def __init__(
        self, run: Path, starters: str | None, count: int, how: ReadSettings, judge: JudgeSettings, precision: str
    ) -> None:
        self.run, self.precision, self._data = run.parent if run.name == "model" else run, precision, Data()
        dialogues = read_conversations(starters, how) if starters else self._split("test", "--starters")
        self.starters = [each.opening() for each in dialogues[:count]]
        self.judge = FrozenJudge(
            judge,
            Path(judge.folder).expanduser() if judge.folder else self._of_run("judge", "judge.folder"),
            lambda: read_conversations(judge.data, how) if judge.data else self._split("valid", "judge.data"),
            precision,
        )
        halved = not starters and "test" not in self._data
        if halved and not judge.data and self.judge.description["dialogues"] == len(self._data["valid"]):
            raise RejoinderError("That judge learned from all of the validation dialogues. Give --starters.")

    def _of_run(self, name: str, option: str) -> Path:
        if not (self.run / "run.json").exists():
            raise RejoinderError(f"The first agent is not in its run's folder, so this needs {option}.")
        return self.run / name

    def _split(self, name: str, option: str) -> Sequence[Dialogue]:
        if not self._data:
            stored = stored_settings(WeaSuLSettings, read_json(self._of_run("run.json", option)))
            settings = resolve(stored | {"data.measured_dialogues": None}, self.run)
            assert isinstance(settings, WeaSuLSettings)
            try:
                self._data = read(settings)
            except RejoinderError as error:
                raise RejoinderError(f"{error}\nThat is a file of the first run. Give {option}.") from None
        if "test" in self._data:
            return self._data[name]
        return self._data["valid"][name == "valid" :: 2]  # The judge must not have learned from the starters.

    def compare(self, first: Path, second: Path, seed: int = 0) -> dict[str, Any]:
        """From the first agent's side. Both meet the second's user, and decode as it does."""
        agents = [Agent(first, self.precision, baseline := Agent(second, self.precision)), baseline]
        a, b = (agent.pool.run(agent.parts.sentences, _PROBE) for agent in agents)
        if not _same(a, b):
            raise RejoinderError("These agents have different sentence encoders, so they cannot share a user.")
        if _same(a, self.judge.score.embed(_PROBE)):
            raise RejoinderError("The judge has the agents' own sentence encoder. Make another, in a new judge.folder.")
        played = [list(agent.play(self.starters, seed)) for agent in agents]
        scores = [self._scores(conversations) for conversations in played]
        verdicts = np.sign(gap := scores[0] - scores[1]) * (np.abs(gap) > self.judge.margin)
        longer = np.sign(_reply_words(played[0]) - _reply_words(played[1]))
        rules = StopRules(baseline.parts.self_play)
        return {
            "judge": self.judge.description,
            **tally(verdicts),
            "by_length": {name: tally(verdicts[longer == sign]) for name, sign in (("longer", 1), ("shorter", -1))},
            "agents": [
                {"score": float(each.mean()), **conversation_metrics(conversations, rules)}
                for each, conversations in zip(scores, played, strict=True)
            ],
            "conversations": [
                {
                    "opening": len(starter.entries()),
                    "first": one.as_record(),
                    "second": other.as_record(),
                    "verdict": verdict,
                }
                for starter, one, other, verdict in zip(self.starters, *played, map(int, verdicts), strict=True)
            ],
        }

    def _scores(self, played: Sequence[Episode]) -> np.ndarray:
        """Of each conversation: the mean over the agent's turns."""
        said = [[text for _, text in each.utterances(step.position + 1)] for each in played for step in each.steps]
        scores = iter(self.judge.score([Pair.at(texts, len(texts) - 1) for texts in said]))
        return np.array([fmean(next(scores) for _ in each.steps) for each in played])


def compare(
    models: Sequence[str], starters: str | None, settings_of: Callable[..., Any], count: int, seed: int, precision: str
) -> dict[str, Any]:
    a, b = (find_export(path, "weasul")[0] for path in models)
    settings = settings_of(judge=JudgeSettings())
    return Arena(a, starters, count, settings.data, settings.judge, precision).compare(a, b, seed)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, atol=0.02)


def _reply_words(played: Sequence[Episode]) -> np.ndarray:
    return np.array([fmean(len(words(step.output.text)) for step in each.steps) for each in played])
