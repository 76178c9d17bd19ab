"""One step of reinforcement learning for a chat model with LoRA: 8 prompts of about 180 tokens, with 8 replies each."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from benchmarks.bench import Bench, Row, require
from benchmarks.chat_step_peers import NEW_TOKENS, RANK, SAMPLES, Assembly, Samples, reward, trl_step
from benchmarks.phases import product_limit
from rejoinder.actors.learner import TextLearner
from rejoinder.actors.runtime import local_runtime
from rejoinder.actors.settings import ResourceSettings
from rejoinder.actors.worker import Part
from rejoinder.data.records import Message, Turn
from rejoinder.environments.play import Environment, Play
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine.kernels import resolve_precision
from rejoinder.policies.episodes import Groups, episodes_of
from rejoinder.policies.losses import Batch
from rejoinder.policies.settings import ChatSettings
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.agent.recipe import policy_update
from rejoinder.recipes.agent.settings import EpisodeSettings
from rejoinder.recipes.pretrained import gather_language_model
from rejoinder.rewards.advantages import credit
from rejoinder.rewards.settings import CreditSettings

_PROMPTS, _WORDS = 8, 110


def _requests(bench: Bench) -> list[str]:
    words = [word for each in bench.dialogues(300) for message in each.messages for word in message.content.split()]
    notes = (" ".join(words[at * _WORDS : (at + 1) * _WORDS]) for at in range(_PROMPTS))
    return [f"{each}\n\nWrite a long story about that." for each in notes]


def _tokens(samples: Samples) -> int:
    return sum(len(row) for group in samples for row in group)


def _operations(model: Any, prompt_tokens: int, new_tokens: int) -> int:
    """Count the products with the base's weights: sampling, and a forward and a backward pass with each prompt once."""
    head = model.get_output_embeddings().weight.numel()
    body = sum(each.weight.numel() for each in model.modules() if isinstance(each, nn.Linear)) - head
    return 3 * 2 * (body * (prompt_tokens + new_tokens) + head * new_tokens)


def _our_step(bench: Bench, model: Part, requests: list[str], precision: str) -> Row:
    """Sampling includes publishing the adapters and merging them, as in training."""
    resources = ResourceSettings(threads=bench.threads, gpus=int(bench.device == "cuda"))
    runtime = local_runtime(resources)
    samplers, _ = runtime.start_pools(precision)
    runtime.train_with({"agent": model}, precision, 0)
    play = Part(Play, Part(ModelSpeaker, model), Environment(), 1, SAMPLES)
    objective = partial(policy_update, EpisodeSettings())
    tasks = [Turn(str(at), 1, "", (Message("user", text),)) for at, text in enumerate(requests)]

    def sample(count: int = _PROMPTS) -> Groups:
        return samplers.run(play, tasks[:count], 0, weights=runtime.learners.call(TextLearner.publish, ["agent"]))

    def update(groups: Groups) -> None:
        for episode in episodes_of(groups):
            episode.reward = reward(episode.steps[0].output.text)
        credit(CreditSettings(kl=0), groups)
        found = runtime.learners.call(TextLearner.step, objective, Batch([], groups), 0.0, 0, bench.threads)
        require(found["agent_gradient_norm"] > 0, "whether there is anything to learn")

    update(sample(1))
    sampling, groups = bench.time(sample)
    learning = bench.time(partial(update, groups))[0]
    tokens = sum(len(each.steps[0].output.tokens) for each in episodes_of(groups))
    times = {"sampling": sampling, "update": learning, "seconds": sampling + learning}
    return {"way": f"Rejoinder, {precision}", **times, "new_tokens": tokens}


def chat_step(bench: Bench) -> Iterator[Row]:
    precision, requests = resolve_precision("auto", torch.device(bench.device)), _requests(bench)
    gather_language_model(bench.assistant, folder := bench.scratch / "chat")
    settings = ChatSettings(lora_rank=RANK, prompt_tokens=512, reply_tokens=NEW_TOKENS, temperature=1.0)
    ours = _our_step(bench, Part(ChatModel, folder, settings, weights="agent"), requests, precision)
    chats = [[{"role": "user", "content": each}] for each in requests]
    given = folder, chats, bench.device, precision == "bf16", bench.scratch
    assembly = Assembly(*given)
    operations = _operations(assembly.merged, prompt_tokens := _tokens([assembly.prompts]), ours["new_tokens"])
    limit = operations / product_limit(bench, precision)
    yield ours | {"prompt_tokens": prompt_tokens, "share_of_limit": limit / ours["seconds"]}

    ways = {"generate": assembly.generate}
    for kind in ("float32", "int8") if bench.device == "cpu" else ():
        ways[f"CTranslate2 in {kind}"] = assembly.ctranslate2(kind, bench.threads)
    learning = bench.time(partial(assembly.update, assembly.generate()))[0]
    for way, sample in ways.items():
        sampling, samples = bench.time(sample)
        require(abs(_tokens(samples) / ours["new_tokens"] - 1) < 0.1, "how much was sampled")
        times = {"sampling": sampling, "update": learning, "seconds": (seconds := sampling + learning)}
        yield {"way": f"assembly, {way}", **times, "new_tokens": _tokens(samples), "ratio": seconds / ours["seconds"]}
    seconds = bench.time(trl_step(*given))[0]
    yield {"way": "TRL's GRPOTrainer", "seconds": seconds, "ratio": seconds / ours["seconds"]}
