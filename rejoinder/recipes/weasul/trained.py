"""A trained dialogue agent in use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from os import PathLike
from typing import Any, Self

from rejoinder.actors.sharing import Shared
from rejoinder.actors.weights import Version, under
from rejoinder.data.formats import from_messages
from rejoinder.data.reading import read_dialogues
from rejoinder.data.records import Dialogue, Turn
from rejoinder.data.streams import chunks
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step, episodes_of
from rejoinder.policies.settings import AgentSettings, SelfPlaySettings
from rejoinder.policies.weasul.history import Corpus
from rejoinder.recipes.exports import find_export, local_pool
from rejoinder.recipes.weasul.data import read_conversations
from rejoinder.recipes.weasul.evaluation import Evaluator, Split
from rejoinder.recipes.weasul.models import SENTENCE_ENCODER
from rejoinder.recipes.weasul.parts import Parts, Side
from rejoinder.recipes.weasul.settings import WordVectors
from rejoinder.rewards.weasul.quality import MODULES
from rejoinder.runs.files import read_arrays
from rejoinder.runs.job import CHUNK, WEIGHTS
from rejoinder.seeds import derive_seed


class Agent:
    """An agent that WeaSuL trained, with its simulated user."""

    def __init__(self, path: str | PathLike[str], precision: str, rival: "Agent | None" = None) -> None:
        """With a `rival`, it meets that one's simulated user and stop rules, and decodes as that one does."""
        folder, self._details = find_export(path, "weasul")
        arrays, sides = read_arrays(folder / WEIGHTS)[0], []
        self.weights = {name: Version(under(name, arrays), False) for name in ("agent", "user", "modules")}
        for name in ("agent", "user"):
            own = rival.parts.sides[0].settings.model_dump(include={"temperature", "reply_tokens"}) if rival else {}
            settings = AgentSettings(**self._details[name] | own)
            sides.append(
                Side(folder / name if settings.model else folder, settings, self._details["vector_size"], True)
            )
        self_play = SelfPlaySettings(**self._details["self_play"])
        if rival:
            sides[1], self_play, self.weights["user"] = (
                rival.parts.sides[1],
                rival.parts.self_play,
                rival.weights["user"],
            )
        self.parts: Parts = Parts(folder / SENTENCE_ENCODER, sides[0], sides[1], self_play)
        self.pool = local_pool(precision)
        self._evaluator = Evaluator(self.pool, self.pool, self.parts, self._details["seed"])
        self.pool.run(bool, self.parts.speaker, weights=self.weights)  # Load it now, and not at the first reply.

    @classmethod
    def load(cls, path: str | PathLike[str], precision: str = "fp32") -> Self:
        """Load it from a run's folder, or its `model/`."""
        return cls(path, precision)

    def reply(self, messages: Sequence[Mapping[str, Any]], seed: int = 0) -> str:
        """Return the assistant's next message."""
        return self.replies([messages], seed)[0]

    def replies(self, conversations: Sequence[Sequence[Mapping[str, Any]]], seed: int = 0) -> list[str]:
        """Return the next message of each conversation. This is faster than asking for one at a time."""
        dialogues = map(from_messages, conversations)
        episodes = (
            Episode(Turn(0, len(each.messages), each.context, each.messages, None, each.after)) for each in dialogues
        )
        return [
            step.output.text
            for number, chunk in enumerate(chunks(episodes, CHUNK))
            for step in self.pool.run(self.parts.speaker, chunk, derive_seed(seed, number), weights=self.weights)
        ]

    def play(self, tasks: Iterable[Turn], seed: int = 0, turns: int | None = None) -> Iterator[Episode]:
        for number, chunk in enumerate(chunks(tasks, CHUNK)):
            yield from episodes_of(self._evaluator.episodes(chunk, self.weights, derive_seed(seed, number), turns))

    def simulate(self, tasks: Iterable[Turn], seed: int = 0, turns: int | None = None) -> Iterator[dict[str, Any]]:
        """Yield conversations with the simulated user, in the chat format. Each of the agent's turns has its scores."""
        for episode in self.play(tasks, seed, turns):
            for step in episode.steps:
                scores = {name: step.notes[name] and round(step.notes[name], 4) for name in MODULES}
                episode.said[step.position]["scores"] = scores
            yield episode.as_record()

    def grade(self, turns: Sequence[Turn]) -> list[dict[str, float | None]]:
        steps = [Step(Candidate((), 0.0, False, turn.messages[turn.position].text)) for turn in turns]
        groups = [[Episode(turn).take(step)] for turn, step in zip(turns, steps, strict=True)]
        self.pool.run(self.parts.quality, groups, weights=self.weights)
        return [{name: step.notes[name] for name in MODULES} for step in steps]

    def evaluate(self, dialogues: Sequence[Dialogue], word_vectors: str | None = None) -> dict[str, float]:
        self._evaluator.word_vectors = word_vectors
        corpus = Shared(Corpus.of(dialogues, **self._evaluator.embed("embedding", dialogues)), on_ray=False)
        return self._evaluator.everything(Split(dialogues, corpus), self._details["starters"], self.weights)


def evaluate_file(model: str, file: str, settings_of: Callable[..., Any], precision: str) -> dict[str, float]:
    dialogues = read_conversations(file, how := settings_of(data=WordVectors()).data)
    return Agent.load(model, precision).evaluate(dialogues, how.word_vectors)


def simulate_file(
    model: str, file: str, settings_of: Callable[..., Any], count: int | None, seed: int, precision: str
) -> Iterator[dict[str, Any]]:
    dialogues = read_dialogues(file, settings_of().data, awaiting=True)
    openings = list(islice((task for each in dialogues if (task := each.opening()).position), count))
    if not openings:
        raise RejoinderError(f"{file} has no user turn to start from.")
    return Agent.load(model, precision).simulate(islice(cycle(openings), count or len(openings)), seed)
