"""An assistant's environment: the user's tools and class, a search tool, and simulated users."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rejoinder.data.records import Dialogue, Entry
from rejoinder.environments.play import Environment
from rejoinder.environments.settings import EnvironmentSettings
from rejoinder.environments.tools import Toolbox, schema_of
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import FAILED, Episode
from rejoinder.user_code import UserCode

FAULTS = ("bad_calls", "tool_errors", "tool_timeouts")
_NOT_TOOLS = ("reset", "get_reward", "user_reply")
_SEARCH: Entry = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Find the passages that help to answer the user's last message.",
        "parameters": {"type": "object", "properties": {}},
    },
}


class World(Environment):
    def __init__(
        self,
        settings: EnvironmentSettings,
        source: UserCode | None,
        functions: Mapping[str, UserCode],
        search: Callable[[Sequence[Episode]], list[Any]] | None,
        users: Environment | None,
    ) -> None:
        self.settings, self.source, self.search, self.users = settings, source, search, users
        self.functions = {tool.__name__: tool for tool in (each.load() for each in functions.values())}
        self._make = partial(source.load(), *source.data) if source else object
        self._methods: list[str] = []
        self._open: dict[int, tuple[Any, Toolbox]] = {}
        own = self._own(self._make)
        members = inspect.getmembers(type(own), inspect.isfunction)
        self._methods = [name for name, _ in members if not name.startswith("_") and name not in _NOT_TOOLS]
        tools = [*self.functions.values(), *(getattr(own, name) for name in self._methods)]
        self.schemas = [*map(schema_of, tools), *[_SEARCH] * bool(search)]
        if len({each["function"]["name"] for each in self.schemas}) < len(functions) + len(self._methods) + bool(
            search
        ):
            raise RejoinderError("Two of the environment's tools have the same name.")
        self.speaks, self.rewards = hasattr(own, "user_reply"), hasattr(own, "get_reward")

    def _own(self, function: Callable[[], Any]) -> Any:
        if not self.source:
            return function()
        with self.source.blamed():
            return function()

    def _ask(self, episode: Episode, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the episode's object, if it has it."""
        own, box = self._open[id(episode)]
        if not hasattr(own, method):
            return None
        return self._own(box.lane.submit(lambda: getattr(own, method)(*arguments, **keywords)).result)

    def offered(self, fields: Mapping[str, Any]) -> list[Entry]:
        """Return the tools' schemas. The record's own description of a tool comes first, since the logs used that."""
        logged = {each["function"]["name"]: each for each in fields.get("tools") or () if "function" in each}
        return [logged.get(each["function"]["name"], each) for each in self.schemas]

    def start(self, episodes: Sequence[Episode], seed: int) -> None:
        for episode in episodes:
            box = Toolbox(self.functions, self.settings.tool_seconds)
            own = self._own(box.lane.submit(self._make).result)
            box.tools |= {name: getattr(own, name) for name in self._methods}
            self._open[id(episode)], episode.tools = (own, box), self.offered(episode.fields)
            episode.notes |= dict.fromkeys(("tool_calls", *FAULTS), 0) if self.schemas else {}
            if seen := self._ask(episode, "reset", **{"prompt": episode.messages} | episode.fields):
                add_to_the_opening(episode, str(seen))
        if self.users:
            self.users.start(episodes, seed)
            self.users.answer(silent := [each for each in episodes if not each.utterances()], seed, False)
            for episode in silent:
                if episode.ending == "user_end":
                    episode.fail("the simulated user ended it before it began.")

    def call(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            episode.notes["tool_calls"] += len(episode.said[-1]["tool_calls"])
            episode.ending = "call_limit" if episode.notes["tool_calls"] > self.settings.calls else None
        going = [each for each in episodes if not each.ending]
        if self.search:
            asking = [e for e in going if any(c["function"]["name"] == "search" for c in e.said[-1]["tool_calls"])]
            for episode, found in zip(asking, self.search(asking), strict=True):
                self._open[id(episode)][1].tools["search"] = _giving(found)
        with ThreadPoolExecutor(self.settings.concurrency) as threads:
            list(threads.map(self._run_calls, going))

    def _run_calls(self, episode: Episode) -> None:
        for call in episode.said[-1]["tool_calls"]:
            result, fault = self._open[id(episode)][1].answer(call)
            episode.said.append(result)
            if fault:
                episode.notes[fault] += 1

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        if self.users:
            return self.users.answer(episodes, seed, last)
        for episode in episodes:
            step = episode.steps[-1]
            if isinstance(said := self._ask(episode, "user_reply", step.output.text), tuple):
                said, step.rewards["turn"] = said[0], float(said[1])
            if said:
                episode.said.append({"role": "user", "content": str(said)})
            else:
                episode.ending = "user_end"

    def finish(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.ending != FAILED and (outcome := self._ask(episode, "get_reward")) is not None:
                episode.rewards["outcome"] = self._own(partial(float, outcome))
        self.close(episodes)

    def close(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self._open.pop(id(episode))[1].lane.close()


def _giving(found: Any) -> Callable[..., Any]:
    """The producer writes the query, so any that the model gives is not used."""

    def search(**_: Any) -> Any:
        return found

    return search


def add_to_the_opening(episode: Episode, text: str) -> None:
    """Join what `reset` returned to the message that the assistant first answers, as TRL does.

    If there is no such message, the text becomes it.
    """
    task = episode.task
    if (at := Dialogue(None, "", task.history()).opening().position - 1) < 0:
        episode.said.append({"role": "user", "content": text})
    else:
        longer = task.messages[at]._replace(content=task.messages[at].content + text)
        episode.task = task._replace(messages=(*task.messages[:at], longer, *task.messages[at + 1 :]))
