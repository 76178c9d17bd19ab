"""Self-play, in agent turns a second."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.bench import Bench, Row, require
from benchmarks.self_play_peers import PlainSelfPlay
from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import weights_of
from rejoinder.actors.worker import Worker
from rejoinder.data.records import Message, Turn
from rejoinder.environments.endings import ImpatientUser
from rejoinder.environments.play import Play
from rejoinder.policies.episodes import episodes_of
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.policies.weasul.blocking import ExploringSpeaker
from rejoinder.policies.weasul.history import AGENT, histories
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.exports import find_export
from rejoinder.recipes.weasul.models import Models
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.recipes.weasul.trained import Agent


def _preset(name: str) -> WeaSuLSettings:
    # Random weights never end a reply, so theirs are cut at a typical length, and their dialogues at two turns.
    settings = load_settings(name, {"agent": {"reply_tokens": 16, "start_from": None}, "self_play.turns": 2})
    assert isinstance(settings, WeaSuLSettings)
    return settings


def _random_agent(bench: Bench, preset: str) -> Path:
    settings, folder = _preset(preset), bench.scratch / preset
    if not folder.exists():
        (scratch := folder.with_suffix(".scratch")).mkdir()
        models = Models(settings, {"train": list(bench.dialogues(20_000))}, scratch, SharedFolder)
        torch.manual_seed(0)
        agent, user = (weights_of(Worker().get(part)) for part in (models.parts.agent, models.parts.user))
        models.export(agent, agent, user, folder)
    return folder


def agent_folder(bench: Bench) -> Path:
    return find_export(bench.agent, "weasul")[0] if bench.agent else _random_agent(bench, "weasul-cpu")


def _compare(bench: Bench, folder: Path, count: int, batched: bool) -> Iterator[Row]:
    loaded = Agent.load(folder)
    parts, worker, settings = loaded.parts, loaded.pool.worker, loaded.parts.self_play
    agent, user, embed = (worker.get(part, loaded.weights) for part in (parts.policy, parts.user, parts.sentences))
    peer, own = PlainSelfPlay(agent, user, embed, batched), agent.settings
    starters = [each.opening().history()[-1].content for each in bench.dialogues(count)]

    def ours(texts: list[str], how: SelfPlaySettings, seed: int) -> list[list[str]]:
        environment = ImpatientUser(ModelSpeaker(user, "user", embed), how)
        play = Play(ExploringSpeaker(agent, embed, how), environment, how.turns, how.samples, exploring=1)
        played = episodes_of(loaded.pool.run(play, [Turn(0, 1, "", (Message("user", text),)) for text in texts], seed))
        histories([(each, None) for each in played], AGENT, own.window, embed)  # The quality modules need these.
        return [[text for _, text in each.utterances()] for each in played]

    # Samples differ with the source of randomness. Near zero temperature, both must hold the same conversations.
    agent.settings = user.settings = own.model_copy(update={"temperature": 1e-5})
    peer.temperature, plain = 1e-5, settings.model_copy(update={"candidates": 1, "blocking": 0.0, "samples": 0})
    first, second = (side(starters[:6], plain, 0) for side in (ours, peer))
    require((same := fmean(a == b for a, b in zip(first, second, strict=True))) > 0.8, "greedy conversations")
    agent.settings, user.settings, peer.temperature = own, own, own.temperature

    def rate(side: Callable[[list[str], SelfPlaySettings, int], list[list[str]]]) -> float:
        seconds, dialogues = bench.time(lambda: side(starters, settings, 0))
        return sum(len(each) // 2 for each in dialogues) / seconds

    rates = rate(ours), rate(peer)
    yield {"way": "Rejoinder", "dialogues": count, "turns_per_second": rates[0]}
    way = "a batched loop with caches" if batched else "one dialogue at a time"
    yield {"way": way, "turns_per_second": rates[1], "same_when_greedy": same, "ratio": rates[0] / rates[1]}


def self_play(bench: Bench) -> Iterator[Row]:
    yield from _compare(bench, agent_folder(bench), _preset("weasul-cpu").overlap.chunk_size, batched=False)


def self_play_paper(bench: Bench) -> Iterator[Row]:
    yield from _compare(bench, _random_agent(bench, "weasul-paper"), 32, batched=True)
