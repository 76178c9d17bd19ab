"""Two agents in conversation with the same simulated user, before a judge."""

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
from rejoinder.recipes.weasul.data import read, read_conversations
from rejoinder.recipes.weasul.judging import Judge
from rejoinder.recipes.weasul.metrics import conversation_metrics
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.recipes.weasul.trained import Agent
from rejoinder.recipes.weasul.verdicts import tally
from rejoinder.rewards.settings import JudgeSettings
from rejoinder.runs.files import read_json
from rejoinder.runs.migration import stored_settings

_PROBE = ["Where is the station?", "I like tea"]


def _own_starters(run: Path) -> Sequence[Dialogue]:
    """Return a run's test dialogues, or its validation ones if it had none."""
    run = run.parent if run.name == "model" else run
    if not (run / "run.json").exists():
        raise RejoinderError("The first agent is not in its run's folder, so this needs --starters.")
    stored = stored_settings(WeaSuLSettings, read_json(run / "run.json"))
    settings = resolve(stored | {"data.measured_dialogues": None}, run)
    assert isinstance(settings, WeaSuLSettings)
    try:
        data = read(settings)
    except RejoinderError as error:
        raise RejoinderError(f"{error}\nThat is a file of the first run. Give --starters.") from None
    return data.get("test") or data["valid"]


class Arena:
    """The starters and the judge."""

    def __init__(
        self, run: Path, starters: str | None, count: int, how: ReadSettings, judge: JudgeSettings, precision: str
    ) -> None:
        dialogues = read_conversations(starters, how) if starters else _own_starters(run)
        self.starters, self.precision = [each.opening() for each in dialogues[:count]], precision
        self.judge = Judge(judge, precision)

    def compare(self, first: Path, second: Path, seed: int = 0) -> dict[str, Any]:
        """Return the first agent's wins and losses. Both meet the second's user, and decode as it does."""
        agents = [Agent(first, self.precision, baseline := Agent(second, self.precision)), baseline]
        a, b = (agent.pool.run(agent.parts.sentences, _PROBE) for agent in agents)
        if a.shape != b.shape or not np.allclose(a, b, atol=0.02):
            raise RejoinderError("These agents have different sentence encoders, so they cannot share a user.")
        played = [list(agent.play(self.starters, seed)) for agent in agents]
        verdicts, figures = self.judge.compare(played)
        longer = np.sign(_reply_words(played[0]) - _reply_words(played[1]))
        rules = StopRules(baseline.parts.self_play)
        return {
            "judge": self.judge.description,
            **tally(verdicts),
            "by_length": {name: tally(verdicts[longer == sign]) for name, sign in (("longer", 1), ("shorter", -1))},
            "agents": [own | conversation_metrics(side, rules) for own, side in zip(figures, played, strict=True)],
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


def compare(
    models: Sequence[str], starters: str | None, settings_of: Callable[..., Any], count: int, seed: int, precision: str
) -> dict[str, Any]:
    a, b = (find_export(path, "weasul")[0] for path in models)
    settings = settings_of(judge=JudgeSettings())
    return Arena(a, starters, count, settings.data, settings.judge, precision).compare(a, b, seed)


def _reply_words(played: Sequence[Episode]) -> np.ndarray:
    return np.array([fmean(len(words(step.output.text)) for step in each.steps) for each in played])
