"""What an assistant takes from the other recipes: a search tool from SemiDQG, and rewards for each turn from WeaSuL."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import Snapshot, Version, under
from rejoinder.actors.worker import Part
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import Episode, Groups, episodes_of
from rejoinder.policies.settings import AgentSettings
from rejoinder.recipes.exports import find_export
from rejoinder.recipes.semidqg.rag.index import Index
from rejoinder.recipes.semidqg.settings import RagSettings
from rejoinder.recipes.semidqg.trained import QueryProducer
from rejoinder.recipes.weasul.models import SENTENCE_ENCODER
from rejoinder.recipes.weasul.parts import Parts, Side
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.rewards.scoring import Reward
from rejoinder.rewards.weasul.grading import Grader, estimator_reward
from rejoinder.runs.files import read_arrays, read_json
from rejoinder.runs.job import WEIGHTS, Workers
from rejoinder.runs.migration import stored_settings
from rejoinder.search.passages import Passages, read_passages
from rejoinder.search.settings import SearchSettings
from rejoinder.settings import validate


class _Search:
    def __init__(self, producer: QueryProducer, retriever: Callable[..., Any], passages: Passages, count: int) -> None:
        self.producer, self.retriever, self.count = producer, retriever, count
        self.passages = {name: {"title": title, "text": text} for name, title, text in zip(*passages, strict=True)}

    def __call__(self, episodes: Sequence[Episode]) -> list[Any]:
        said = [[{"role": role, "content": text} for role, text in each.utterances()] for each in episodes]
        queries = [next(iter(each), "") for each in self.producer.queries(said)]
        asked = list(filter(None, dict.fromkeys(queries)))
        found = dict(zip(asked, self.retriever(asked) if asked else (), strict=True))
        return [[self.passages[name] for name in found.get(query, ())[: self.count]] for query in queries]


def search_tool(producer: str, search: SearchSettings, workers: Workers) -> Part:
    folder, passages = find_export(producer, "semidqg")[0], read_passages(search.pages_file)
    index = Index(workers, passages, search, RagSettings(), folder / SENTENCE_ENCODER)
    model = Part(QueryProducer.load, SharedFolder(folder, workers.cluster))
    return Part(_Search, model, index.retriever, index.share(passages), search.results)


def _for_replies(reward: Reward, groups: Groups) -> list[list[float | None]]:
    """Grade what was said to the user, and not the tool calls."""
    spoken = [replace(each, steps=each.replies) for each in episodes_of(groups) if each.replies]
    found: Any = reward([spoken]) if spoken else ()
    values = (value for episode in found for value in episode)
    return [[None if step.message else next(values) for step in each.steps] for each in episodes_of(groups)]


def turn_rewards(run: str, workers: Workers) -> tuple[dict[str, Part], Snapshot]:
    """Return a WeaSuL run's two rewards, and their weights as its second stage left them."""
    folder, details = find_export(run, "weasul")
    if not (file := folder.parent / "stages/weak_supervision/agent" / WEIGHTS).exists():
        raise RejoinderError(f"reward.weasul needs the folder of a run with weak supervision, and {file} is missing.")
    settings = validate(WeaSuLSettings, stored_settings(WeaSuLSettings, read_json(folder.parent / "run.json")))
    weak, arrays = settings.weak_supervision, read_arrays(file)[0]
    side = Side(SharedFolder(folder, workers.cluster), AgentSettings(**details["agent"]), details["vector_size"])
    sentences = SharedFolder(folder / SENTENCE_ENCODER, workers.cluster)
    parts = Parts(sentences, side, side, settings.self_play, weak.actions == "in_context")
    rewards = {
        "quality": Part(
            partial, Grader.reward, Part(Grader, parts.modules, settings.quality, weak.modules), parts.sentences
        ),
        "estimator": Part(partial, estimator_reward, parts.estimator, weak.returns.discount),
    }
    sources = {"modules": "agent", "estimator": "estimator"}
    weights = {name: Version(under(own, arrays), workers.on_ray) for name, own in sources.items()}
    return {name: Part(partial, _for_replies, each) for name, each in rewards.items()}, weights
