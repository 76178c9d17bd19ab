"""The record of what a policy did on a task. Samplers write it, rewards add to it, and learners read it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rejoinder.data.records import Entry, Turn, as_entries, one_line
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.interface import Candidate, Tokens

FAILED = "failed"
"""The ending of an episode that a user or a judge at an endpoint could not finish. It is never trained on."""


@dataclass
class Step:
    """One thing that the policy said."""

    output: Candidate
    """Its text, and the token ids with their log-probability as they were sampled."""
    state: Any = None
    """What the policy read, such as the token ids of its prompt."""
    message: Entry | None = None
    """Its message, where that calls tools."""
    position: int = 0
    """The place of its message in `Episode.said`."""
    version: int = 0
    """How many updates had made the weights that sampled it."""
    reference: float | None = None
    """Its log-probability under the policy that the stage began with."""
    rewards: dict[str, float] = field(default_factory=dict)
    reward: float = 0.0
    """The weighted mix of `rewards`."""
    bonus: float = 0.0
    """What training adds to the mix, such as the KL penalty."""
    advantage: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)
    """Whatever else a reward found out. Numbers and text go into the table of rollouts."""


@dataclass
class Episode:
    task: Turn
    """The record that it starts from."""
    said: list[Entry] = field(default_factory=list)
    """The messages since then, as OpenAI's API writes them."""
    steps: list[Step] = field(default_factory=list)
    ending: str | None = None
    rewards: dict[str, float] = field(default_factory=dict)
    """Those that are for the whole episode."""
    reward: float = 0.0
    exploring: bool = False
    """Whether its messages are chosen in some other way than by sampling the policy."""
    vectors: dict[str, Any] = field(default_factory=dict)
    """The sentence vectors that anyone has needed so far, by text. Episodes that are played together share them."""
    memory: dict[Any, Any] = field(default_factory=dict)
    """What the speakers have read so far. Episodes share it while they are being played."""
    tools: list[Entry] | None = None
    """The JSON schemas of the tools that its environment offers."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What its environment found out, such as which user it met."""

    @property
    def messages(self) -> list[Entry]:
        return self.task.entries() + self.said

    @property
    def fields(self) -> dict[str, Any]:
        """The record's own fields, such as a goal."""
        return dict(self.task.extra or {})

    @property
    def record(self) -> dict[str, Any]:
        """The task as the file has it, with its logged `messages`."""
        return self.fields | {"messages": as_entries(self.task.context, self.task.messages)}

    @property
    def replies(self) -> list[Step]:
        """The steps that spoke to the user, and called no tool."""
        return [step for step in self.steps if not step.message]

    def take(self, step: Step) -> "Episode":
        step.position = len(self.said)
        self.steps.append(step)
        self.said.append(step.message or {"role": "assistant", "content": step.output.text})
        return self

    def fail(self, cause: object) -> None:
        self.ending, self.notes["failure"] = FAILED, str(cause)

    def utterances(self, stop: int | None = None) -> list[tuple[str, str]]:
        """Return the role and the words of each utterance, without tools, up to that place in `said`."""
        earlier = [(message.role, text) for message in self.task.history() if (text := message.text)]
        spoken = (entry for entry in self.said[:stop] if entry["role"] != "tool" and "tool_calls" not in entry)
        return [*earlier, *((entry["role"], one_line(entry["content"])) for entry in spoken)]

    def as_record(self) -> dict[str, Any]:
        """Return it in the chat format."""
        return {
            **self.fields,
            **({"tools": self.tools} if self.tools else {}),
            "messages": self.messages,
            "ending": self.ending,
        }


Groups = list[list[Episode]]
"""For each task, the episodes that were played from it."""


def episodes_of(groups: Groups) -> list[Episode]:
    return [episode for group in groups for episode in group]


def steps_of(episodes: Iterable[Episode]) -> list[Step]:
    return [step for episode in episodes for step in episode.steps]


def outputs_of(episodes: Iterable[Episode]) -> list[Candidate]:
    return [step.output for step in steps_of(episodes)]


def finished(groups: Groups) -> Groups:
    """Return the groups without their failed episodes. If none is left, the cause is an error."""
    kept = [own for group in groups if (own := [each for each in group if each.ending != FAILED])]
    if groups and not kept:
        raise RejoinderError(f"Every episode failed: {groups[0][0].notes['failure']}")
    return kept


def learned_from(groups: Groups) -> Groups:
    """Return the episodes that the policy trains on. An exploring one counts only where its group has no other."""
    return [[each for each in group if not each.exploring] or group for group in groups]


def by_state(steps: Iterable[Step]) -> list[list[Step]]:
    """Gather the steps that were sampled from one state, so that a model reads it once."""
    found: dict[int, list[Step]] = {}
    for step in steps:
        found.setdefault(id(step.state), []).append(step)
    return list(found.values())


def states_and_outputs(items: list[list[Step]]) -> tuple[list[Any], list[list[Tokens]]]:
    """Return steps that `by_state` has gathered in the form that a model scores."""
    return [item[0].state for item in items], [[step.output.tokens for step in item] for item in items]
