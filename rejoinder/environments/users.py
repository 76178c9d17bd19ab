"""Simulated users other than a local model, and a mix of several."""

import random
from collections.abc import Mapping, Sequence

from rejoinder.endpoints import Endpoint, Unanswered
from rejoinder.environments.play import Environment, SimulatedUser
from rejoinder.environments.settings import UserSettings
from rejoinder.policies.chat.template import as_the_user_sees
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step
from rejoinder.policies.speakers import Speaker
from rejoinder.seeds import derive_seed
from rejoinder.user_code import UserCode


def _saying(text: str) -> Step:
    return Step(Candidate((), 0.0, False, text.strip()))


class FunctionUser:
    def __init__(self, code: UserCode) -> None:
        self.code, self.function = code, code.instance()

    def __call__(self, episodes: Sequence[Episode], seed: int) -> list[Step]:
        with self.code.blamed():
            texts = self.code.each(self.function, [(each.messages, each.record) for each in episodes])
            return [_saying(text or "") for text in texts]


class EndpointUser:
    def __init__(self, settings: UserSettings) -> None:
        self.settings, self.endpoint = settings, Endpoint(settings.endpoint)

    def __call__(self, episodes: Sequence[Episode], seed: int) -> list[Step]:
        own = self.settings
        seen = [as_the_user_sees(each.messages, each.fields, own.prompt, own.fields) for each in episodes]
        filled = [
            [m | {"content": m["content"] or "(silence)"} for m in each] for each in seen
        ]  # APIs refuse an empty one.
        answers = list(self.endpoint.attempts(filled, temperature=own.temperature))
        for episode, answer in zip(episodes, answers, strict=True):
            if isinstance(answer, Unanswered):
                episode.fail(answer)
        return [_saying(each if isinstance(each, str) else "") for each in answers]


class Users(Environment):
    """A mix of users. All the episodes of a group meet the same one, so that they differ only by what the agent did."""

    def __init__(self, speakers: Mapping[str, Speaker], shares: Mapping[str, float]) -> None:
        self.users = {name: SimulatedUser(each) for name, each in speakers.items()}
        self.shares = [shares.get(name, 1.0) for name in speakers]

    def start(self, episodes: Sequence[Episode], seed: int) -> None:
        for episode in episodes:
            chance = random.Random(derive_seed(seed, str(episode.task.dialogue)))
            (episode.notes["user"],) = chance.choices(list(self.users), self.shares)

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        for name, user in self.users.items():
            user.answer([each for each in episodes if each.notes["user"] == name], seed, last)
