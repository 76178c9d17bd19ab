"""An environment or a speaker that the user wrote."""

from collections.abc import Sequence

from rejoinder.environments.play import Environment
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step
from rejoinder.user_code import UserCode


class OwnEnvironment(Environment):
    """Runs the user's class, with one object for each episode. docs/extending.md describes its three methods."""

    def __init__(self, code: UserCode) -> None:
        self.code, self.kind = code, code.load()

    def start(self, episodes: Sequence[Episode]) -> None:
        with self.code.blamed():
            self._objects = {id(episode): self.kind(*self.code.data) for episode in episodes}
            for episode in episodes:
                if opening := self._objects[id(episode)].reset(**episode.fields):
                    episode.said.append({"role": "user", "content": str(opening)})

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        with self.code.blamed():
            for episode in episodes:
                own, step = self._objects[id(episode)], episode.steps[-1]
                if isinstance(said := own.respond(step.output.text) if hasattr(own, "respond") else None, tuple):
                    said, step.rewards["turn"] = said[0], float(said[1])
                if said:
                    episode.said.append({"role": "user", "content": str(said)})
                else:
                    episode.ending = "user_end"
                if (last or not said) and hasattr(own, "get_reward") and (outcome := own.get_reward()) is not None:
                    episode.rewards["outcome"] = float(outcome)


class OwnSpeaker:
    """Calls the user's function with a list of conversations and a list of their records' fields."""

    def __init__(self, code: UserCode) -> None:
        self.code, self.function = code, code.instance()

    def __call__(self, episodes: Sequence[Episode], seed: int) -> list[Step]:
        with self.code.blamed():
            texts = self.function([each.messages for each in episodes], [each.fields for each in episodes])
            return [
                Step(Candidate((), 0.0, False, (text or "").strip())) for _, text in zip(episodes, texts, strict=True)
            ]
