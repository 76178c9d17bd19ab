"""Whole episodes of a chat model with tools, against a batched `generate` loop in the same environment."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.bench import Bench, Row, require
from rejoinder import Assistant
from rejoinder.environments.play import Environment, Play
from rejoinder.policies.chat.calls import calling_message
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine import kernels
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step, episodes_of
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.settings import parse_overrides

_EPISODES, _REPLY_TOKENS = 32, 16


class Generate:
    """What a user would write. It has our matrix kernels, and its weights are in the precision of its products."""

    def __init__(self, ours: ChatModel, device: str, precision: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(ours.folder, padding_side="left")
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self.model = AutoModelForCausalLM.from_pretrained(ours.folder, dtype=dtype).to(device)
        self.options = {"max_new_tokens": ours.settings.reply_tokens, "eos_token_id": ours.vocabulary.end}
        kernels.accelerate(self.model)
        kernels.freeze(self.model, precision)

    def __call__(self, episodes: Sequence[Episode], seed: int) -> list[Step]:
        inputs = self.tokenizer.apply_chat_template(
            [each.messages for each in episodes],
            episodes[0].tools,
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(self.model.device)
        rows = self.model.generate(**inputs, do_sample=False, **self.options)[:, inputs.input_ids.shape[1] :]
        texts = [each.strip() for each in self.tokenizer.batch_decode(rows, skip_special_tokens=True)]
        return [
            Step(Candidate((), 0.0, False, text), message=calling_message(text, len(episode.said)))
            for episode, text in zip(episodes, texts, strict=True)
        ]


class _Endless(Environment):
    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        for episode in episodes:
            episode.said.append({"role": "user", "content": f"That was answer {len(episode.steps)}. Tell me more."})


def conversations(bench: Bench) -> Iterator[Row]:
    precision = kernels.resolve_precision("auto", torch.device(bench.device))
    preset, *overrides = bench.environment.split()
    assistant = Assistant.load(bench.assistant, parse_overrides(overrides), preset=preset, precision=precision)
    pool, own = assistant.scene.workers.samplers, assistant.settings
    model, world = (pool.worker.get(part) for part in (assistant.model, assistant.scene.world(measuring=True)))
    tasks = list(islice(cycle(assistant.tasks(str(own.data.test))), _EPISODES))

    def play(speaker: Any, environment: Environment, turns: int, count: int = _EPISODES) -> list[Episode]:
        return episodes_of(pool.run(Play(speaker, environment, turns), tasks[:count], 0))

    found, ways = (
        [],
        {"Rejoinder": ModelSpeaker(model, temperature=0), "generate": Generate(model, bench.device, precision)},
    )
    for way, speaker in ways.items():
        play(speaker, world, 1, 2)
        found.append(bench.time(partial(play, speaker, world, own.environment.turns)))
        (first, ours), (seconds, theirs) = found[0], found[-1]
        # Rounding differs between the two, and one other token changes all that follows it.
        same = fmean(a.said[0]["content"][:8] == b.said[0]["content"][:8] for a, b in zip(ours, theirs, strict=True))
        require(same >= 0.7, "how the episodes begin")
        steps = sum(len(each.steps) for each in theirs)
        yield {
            "way": way,
            "precision": precision,
            "steps": steps,
            "seconds": seconds,
            "same_start": same,
            "ratio": seconds / first,
        }
    for turns in (2, 20):
        speaker = ModelSpeaker(model, temperature=0, max_tokens=_REPLY_TOKENS)
        seconds = bench.time(partial(play, speaker, _Endless(), turns, 8))[0]
        yield {"way": f"Rejoinder, each of {turns} turns of 8 episodes", "seconds": seconds / turns}
