"""Learning one side of the logs: the assistant's replies and tool calls, or the user's messages."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rejoinder.actors.pool import Pool
from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Dialogue, Entry, Role, as_entries
from rejoinder.environments.play import END
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine.batching import score_in_batches
from rejoinder.policies.losses import Batch, Update
from rejoinder.policies.weasul.demonstrations import Demonstration, likelihood_term
from rejoinder.runs.job import Metrics, map_chunks

_TURNS_TOGETHER = 12


class Log(NamedTuple):
    messages: list[Entry]
    targets: list[int]
    """The places of the messages to learn."""
    fields: dict[str, Any]


def as_log(record: Dialogue, role: Role, tools: list[Entry]) -> Log:
    """Return the messages that one side learns from.

    `tools` are those to show where the record lists none. The user also learns to end the conversation.
    """
    messages, targets = as_entries(record.context, ()), []
    for message in record.messages:
        for entry in message.entries():
            targets += [len(messages)] * (entry["role"] == role and message.learned)
            messages.append(entry)
    if role == "user" and targets:
        if messages[-1]["role"] == "user":
            messages[-1] = messages[-1] | {"content": f"{messages[-1]['content']} {END}"}
        else:
            targets.append(len(messages))
            messages.append({"role": "user", "content": END})
    return Log(messages, targets, {"tools": tools} | {k: v for k, v in (record.extra or {}).items() if v is not None})


def _demonstrations(model: ChatModel, role: Role, logs: Sequence[Log]) -> Iterator[Demonstration]:
    for log in logs:
        for start in range(0, len(log.targets), _TURNS_TOGETHER):
            places = log.targets[start : start + _TURNS_TOGETHER]
            states = [model.prompt(log.messages[:at], log.fields, role) for at in places]
            replies = [model.input.reply(log.messages[at])[: model.longest_reply] for at in places]
            yield Demonstration(states, replies, model.cost(states, [[each] for each in replies]))


def objective(part: str, role: Role, learning_rate: float, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    shown = list(_demonstrations(parts[part], role, batch.examples))
    yield Update(part, [likelihood_term(parts[part], shown, f"{part}_loss")], learning_rate)


def _losses(model: ChatModel, role: Role, logs: Sequence[Log]) -> list[tuple[float, int]]:
    pairs = [
        pair for each in _demonstrations(model, role, logs) for pair in zip(each.states, each.replies, strict=True)
    ]
    logprobs = score_in_batches(model, [state for state, _ in pairs], [[reply] for _, reply in pairs])
    return [(-float(logprobs.sum()), sum(len(reply) for _, reply in pairs))]


def perplexity(pool: Pool, model: Part, role: Role, logs: Sequence[Log], weights: Snapshot) -> Metrics:
    found = map_chunks(
        "perplexity",
        "dialogues",
        logs,
        32,
        pool,
        lambda _, chunk: pool.submit(_losses, model, role, chunk, weights=weights),
    )
    return {"perplexity": math.exp(min(50.0, sum(loss for loss, _ in found) / sum(tokens for _, tokens in found)))}
