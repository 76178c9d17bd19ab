"""The few-shot baseline: a language model that is shown some labelled turns, and asked for each query."""

from collections.abc import Iterator, Sequence

from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn, one_line
from rejoinder.data.streams import chunks, draw
from rejoinder.data.words import first_words
from rejoinder.endpoints import Endpoint, EndpointSettings, without_reasoning
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import local_pool
from rejoinder.recipes.pretrained import gather_language_model
from rejoinder.recipes.semidqg.settings import FewShotSettings
from rejoinder.recipes.semidqg.stages import Stages
from rejoinder.runs.progress import progress
from rejoinder.seeds import derive_seed
from rejoinder.settings import validate

_INSTRUCTION = "Write a short search query that would help the assistant with its next reply. Give only the query."
_CHUNK = 64


def _conversation(turn: Turn, budget: int) -> str:
    """A third of the budget goes to the context or the opening, and the rest to the newest turns."""
    lines = [f"context: {one_line(turn.context)}"] * bool(turn.context) + [
        f"{m.role}: {m.text}" for m in turn.history()
    ]
    kept = [first_words(line, budget // 3 if len(lines) > 1 else budget) for line in lines[:1]]
    left = budget - sum(count for _, count in kept)
    for line in reversed(lines[1:]):
        text, count = first_words(line, left)
        if text != line and len(kept) > 1:
            break
        kept.insert(1, (text, count))
        left -= count
    return "\n".join(text for text, _ in kept)


def prompt(examples: Sequence[Turn], turn: Turn, settings: FewShotSettings) -> str:
    shown = [f"{_conversation(each, settings.example_words)}\nquery: {each.queries[0]}" for each in examples]
    return "\n\n".join([_INSTRUCTION, *shown, f"{_conversation(turn, settings.words)}\nquery:"])


def _complete(model: QueryProducer, prompts: Sequence[str]) -> list[str]:
    return [group[0].text for group in model.generate(model.input.prompts(prompts), Decoding())]


def _from_local_model(stages: Stages, name: str, prompts: Sequence[str], tokens: int) -> Iterator[str]:
    gather_language_model(name, folder := stages.job.scratch / "few_shot")
    pool = local_pool(stages.settings.pool_precision, stages.job.runtime.plan.lone_learner_threads)
    model = Part(QueryProducer.load, folder, InputSettings(query_tokens=tokens))
    for chunk in chunks(prompts, _CHUNK):
        yield from pool.run(_complete, model, chunk)


def answer(stages: Stages, turns: Sequence[Turn]) -> list[str]:
    settings, tokens = stages.settings.few_shot, stages.input.query_tokens
    searched = (turn for turn in stages.data.train if turn.queries)
    examples = draw(searched, settings.examples, derive_seed(stages.settings.seed, "examples"))
    prompts = [prompt(examples, turn, settings) for turn in turns]
    if settings.endpoint:
        asked = [[{"role": "user", "content": text}] for text in prompts]
        how = {"url": settings.endpoint, "model": settings.model, "max_tokens": settings.endpoint_tokens}
        texts = Endpoint(validate(EndpointSettings, how | {"concurrency": 4, "retries": 5})).answers(
            asked, temperature=0
        )
    else:
        texts = _from_local_model(stages, str(settings.model), prompts, tokens)
    queries = []
    with progress("few_shot", len(turns), "turns") as advance:
        for text in texts:
            queries.append(without_reasoning(text).split("\n")[0].removeprefix("query:").strip(' "'))
            advance(1)
    return queries
