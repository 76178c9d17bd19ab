"""Any chat model in use, with an environment's tools, users and rewards."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from rejoinder.actors.worker import Part
from rejoinder.data.formats import from_messages
from rejoinder.data.records import Dialogue, Entry, Turn
from rejoinder.environments.world import add_to_the_opening
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.episodes import FAILED, Episode, episodes_of
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.agent.data import as_task, read_records
from rejoinder.recipes.agent.figures import agent_figures
from rejoinder.recipes.agent.scene import Scene
from rejoinder.recipes.agent.settings import AgentRunSettings
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.exports import find_export, is_plain_model, local_pool
from rejoinder.recipes.training import as_file
from rejoinder.recipes.weasul.verdicts import tally
from rejoinder.runs.cache import Cache
from rejoinder.runs.job import Workers
from rejoinder.scratch import scratch_folder
from rejoinder.seeds import derive_seed
from rejoinder.settings import flatten

Tasks = str | PathLike[str] | Iterable[Mapping[str, Any]]
"""A file, or its records."""


class Assistant:
    """A chat model with its tools, simulated users and rewards."""

    def __init__(self, scene: Scene, model: str) -> None:
        self.scene, self.settings = scene, scene.settings
        chat = self.settings.agent.model_copy(update={"lora_rank": None})
        self.model, self._score = Part(ChatModel, scene.gather(model, bool(scene.schemas)), chat), scene.scoring()
        self._worlds = {measuring: scene.world(measuring) for measuring in (False, True)}

    @classmethod
    def load(
        cls,
        model: str | PathLike[str],
        settings: Mapping[str, Any] | None = None,
        *,
        preset: str | PathLike[str] | None = None,
        precision: str = "fp32",
    ) -> Self:
        """Load a run's folder, its `model/`, or any Hugging Face chat model.

        The environment is that of `preset`, such as a run's `settings.yaml`, with `settings` over it.
        """
        own, exports = flatten(settings or {}), [Path(preset).expanduser().parent / "model"] if preset else []
        if not is_plain_model(model):
            folder, details = find_export(model, "agent")
            exports.insert(0, folder)
            if not preset and details["needs"] and not own.keys() & set(details["needs"]):
                raise RejoinderError(
                    f"{model} was trained with {', '.join(details['needs'])}. A model's files never start code or name "
                    f"a server, so name them again, for example with --settings {folder.parent / 'settings.yaml'}"
                )
            own = ({} if preset else flatten(details["settings"])) | own
        if not isinstance(chosen := load_settings(preset or "agent", own), AgentRunSettings):
            raise RejoinderError(f"{preset} does not hold the settings of an assistant.")
        pool, files = local_pool(precision), ExitStack()
        workers = Workers(
            pool, pool, files.enter_context(scratch_folder()), precision, Cache(chosen.resources.cache_gb)
        )
        weakref.finalize(scene := Scene(chosen, workers), files.close)
        learned = next((each / "user" for each in exports if (each / "user/config.json").exists()), None)
        if learned and (chosen.user.learn or (chosen.user.learn is None and not (scene.users or scene.speaks))):
            scene.users["learned"] = scene.prompted_user(str(learned))
        return cls(scene, _agent_folder(model))

    def respond(
        self,
        messages: Sequence[Any],
        *,
        temperature: float = 0,
        max_tokens: int | None = None,
        seed: int = 0,
        **fields: Any,
    ) -> list[Entry]:
        """Return the messages up to the assistant's next reply: any tool calls, their results, and the reply.

        At the temperature 0 it decodes greedily. `fields` are those of a record, such as its `tools`.
        """
        if temperature < 0 or (max_tokens is not None and max_tokens < 1):
            raise RejoinderError("The temperature must not be negative, and max_tokens must be at least 1.")
        with self.conversation(**fields) as respond:
            return respond(messages, temperature, max_tokens, seed)

    @contextmanager
    def conversation(self, **fields: Any) -> Iterator[Callable[..., list[Entry]]]:
        """Yield a function of the messages, the temperature, `max_tokens` and a seed, whose tools keep their state."""
        pool, episode = self.scene.workers.samplers, Episode(Turn(0, 0, "", (), fields))
        world = pool.worker.get(self.scene.alone)

        def play(model: ChatModel, temperature: float, max_tokens: int | None, seed: int) -> None:
            speaker = ModelSpeaker(model, temperature=temperature, max_tokens=max_tokens)
            while not episode.ending and not episode.replies:
                if episode.take(*speaker([episode], derive_seed(seed, len(episode.steps)))).steps[-1].message:
                    world.call([episode])

        def respond(messages: Sequence[Any], *decoding: Any) -> list[Entry]:
            episode.task = from_messages(messages)._replace(extra=fields).next_turn()
            episode.said, episode.steps, episode.ending, episode.notes["tool_calls"] = [], [], None, 0
            for seen in opening:
                add_to_the_opening(episode, seen["content"])
            pool.run(play, self.model, *decoding)
            return episode.said

        world.start([episode], 0)
        opening = list(episode.said)
        try:
            yield respond
        finally:
            world.close([episode])

    def reply(self, messages: Sequence[Any], **decoding: Any) -> str:
        """Return the words of the next reply, once any tools have run. It takes the arguments of `respond`."""
        return self.respond(messages, **decoding)[-1]["content"]

    def tasks(self, source: Tasks) -> list[Turn]:
        with scratch_folder() as scratch:
            records: list[Dialogue] = read_records(as_file("tasks", source, scratch), self.settings.data)
        return [*map(as_task, records)]

    def play(
        self, tasks: Sequence[Turn], seed: int = 0, temperature: float | None = None, measuring: bool = False
    ) -> list[Episode]:
        temperature = self.settings.measured_temperature if measuring else temperature
        play = self.scene.play(self.model, self._worlds[measuring], temperature=temperature)
        return episodes_of(self.scene.run(play, self._score, tasks, {}, seed))

    def simulate(self, tasks: Tasks, seed: int = 0, temperature: float | None = None) -> list[dict[str, Any]]:
        """Return a conversation with the simulated users for each task, in the chat format and with its `rewards`."""
        return [*map(_as_record, self.play(self.tasks(tasks), seed, temperature))]

    def evaluate(self, tasks: Tasks) -> dict[str, float]:
        """Return the figures that a run reports, with `user.measured_with` if that is set."""
        return agent_figures([[each] for each in self.play(self.tasks(tasks), self.settings.seed, measuring=True)])


def _agent_folder(model: str | PathLike[str]) -> str:
    return str(model if is_plain_model(model) else find_export(model, "agent")[0] / "agent")


def _total(episode: Episode) -> float:
    return episode.reward + sum(step.reward for step in episode.steps)


def _as_record(episode: Episode) -> dict[str, Any]:
    for step in episode.steps:
        episode.said[step.position] |= {"scores": step.rewards} if step.rewards else {}
    return episode.as_record() | {"rewards": episode.rewards} | episode.notes


def evaluate_file(model: str, file: str, given: Any, precision: str) -> dict[str, float]:
    return Assistant.load(model, given.overrides, preset=given.preset, precision=precision).evaluate(file)


def simulate_file(
    model: str, file: str, given: Any, count: int | None, seed: int, precision: str
) -> Iterator[dict[str, Any]]:
    assistant = Assistant.load(model, given.overrides, preset=given.preset, precision=precision)
    tasks = assistant.tasks(file)
    return map(_as_record, assistant.play([tasks[at % len(tasks)] for at in range(count or len(tasks))], seed))


def compare(
    models: Sequence[str], file: str | None, given: Any, count: int, seed: int, precision: str
) -> dict[str, Any]:
    """Return the first model's wins and losses. Both meet the same users, and more reward wins a task."""
    first = Assistant.load(models[0], given.overrides, preset=given.preset, precision=precision)
    if not first.scene.has_reward:
        raise RejoinderError("This needs a reward to compare by, such as reward.judge.url=URL reward.judge.model=NAME.")
    if not (file := file or first.settings.data.test):
        raise RejoinderError("This needs tasks to play. Give --starters FILE.")
    tasks, sides = first.tasks(file)[:count], (first, Assistant(first.scene, _agent_folder(models[1])))
    played = [side.play(tasks, seed, measuring=True) for side in sides]
    pairs = [(a, b) for a, b in zip(*played, strict=True) if FAILED not in (a.ending, b.ending)]
    verdicts = np.sign(np.round([_total(a) - _total(b) for a, b in pairs], 9)).astype(int)
    return {
        "agents": [agent_figures([[each] for each in side]) for side in played],
        **tally(verdicts),
        "conversations": [
            {"opening": len(a.task.entries()), "first": _as_record(a), "second": _as_record(b), "verdict": verdict}
            for (a, b), verdict in zip(pairs, verdicts.tolist(), strict=True)
        ],
    }
