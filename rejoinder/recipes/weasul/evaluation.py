"""How good an agent is: at predicting human replies, at writing its own, and in conversation.

Weights come by name: `agent`, and the `user` and `modules` that the supervised stage left, which it cannot move.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rejoinder.actors.pool import Pool
from rejoinder.actors.sharing import Shared
from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Dialogue, Turn
from rejoinder.environments.endings import StopRules
from rejoinder.environments.play import Play
from rejoinder.extras import PAPERS
from rejoinder.policies.engine.batching import inference_batches
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.episodes import Groups, episodes_of, steps_of
from rejoinder.policies.speakers import DialoguePolicy
from rejoinder.policies.weasul.demonstrations import demonstrations, log_likelihood, state_before
from rejoinder.policies.weasul.history import AGENT, Corpus
from rejoinder.recipes.weasul.metrics import bleu4, conversation_metrics, distinct, embedding_metrics, read_word_vectors
from rejoinder.recipes.weasul.parts import Parts
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.settings import QualitySettings
from rejoinder.rewards.weasul.negatives import shuffled
from rejoinder.rewards.weasul.probes import contrast, probe, probe_metrics
from rejoinder.rewards.weasul.quality import probabilities
from rejoinder.runs.job import CHUNK, Metrics, map_chunks, play_and_score
from rejoinder.runs.rollouts import reward_means
from rejoinder.seeds import derive_seed

_DIVERGED = 30
"""Nats for each token. Guessing blindly among a million tokens takes 14."""
_GARBLED_SHARE = 0.25
"""Of the utterances, how many also get a bigram-shuffled vector. Each costs a pass of the sentence encoder."""


class Split(NamedTuple):
    dialogues: Sequence[Dialogue]
    corpus: Shared[Corpus]
    key: str = ""


def _likelihood(
    model: DialoguePolicy, speaker: int, corpus: Corpus, dialogues: list[int], _: int
) -> list[tuple[float, int, int]]:
    """Return the summed log-probability of one speaker's turns, and their tokens and words, each with a reply's end."""
    examples = corpus.examples(dialogues, [speaker], model.settings.window, endings=speaker != AGENT)
    shown = demonstrations(model, examples)
    batches = inference_batches([each.cost for each in shown], next(model.parameters()).device)
    logprob = sum(float(log_likelihood(model, [shown[at] for at in batch])) for batch in batches)
    return [(logprob, sum(each.tokens for each in shown), sum(len(each.text.split()) + 1 for each in examples))]


def _replies(model: DialoguePolicy, corpus: Corpus, dialogues: list[int], seed: int) -> list[tuple[str, str]]:
    """Return the agent's own reply beside the human one, at each of the assistant's turns."""
    examples = corpus.examples(dialogues, [AGENT], model.settings.window)
    decoding = Decoding(sample=True, temperature=model.settings.temperature, seed=seed)
    groups = model.generate([state_before(model, each) for each in examples], decoding)
    texts = model.vocabulary.decode([group[0].tokens for group in groups])
    return [(text.lower(), each.text.lower()) for text, each in zip(texts, examples, strict=True)]


class Evaluator:
    def __init__(
        self,
        samplers: Pool,
        rewards: Pool,
        parts: Parts,
        seed: int,
        word_vectors: str | None = None,
        custom: Mapping[str, Part] | None = None,
    ) -> None:
        self.samplers, self.rewards, self.parts, self.seed, self.word_vectors = (
            samplers,
            rewards,
            parts,
            seed,
            word_vectors,
        )
        self.play = cache(lambda turns: Part(Play, parts.speaker, parts.environment, turns or parts.self_play.turns))
        self.score = Part(Scoring, {"quality": parts.quality, **(custom or {})})

    def _over(
        self, name: str, pool: Pool, split: Split, weights: Snapshot, *call: Any, count: int | None = None
    ) -> list[Any]:
        """Make a call for each chunk of the dialogues. Its last arguments are the corpus, the chunk and a seed."""

        def submit(number: int, chunk: list[int]) -> Future[Any]:
            return pool.submit(*call, split.corpus, chunk, derive_seed(self.seed, name, number), weights=weights)

        return map_chunks(name, "dialogues", range(len(split.dialogues))[:count], CHUNK, pool, submit)

    def embed(
        self, name: str, dialogues: Sequence[Dialogue], dull: Sequence[str] = (), garble: bool = False
    ) -> dict[str, np.ndarray]:
        """Return the vectors of a `Corpus`."""
        texts = [message.text for each in dialogues for message in each.messages]
        rng, pool = np.random.default_rng(derive_seed(self.seed, name)), self.samplers
        chosen = np.flatnonzero(rng.random(len(texts)) < _GARBLED_SHARE * garble).tolist()
        garbled = {at: text for at in chosen if (text := shuffled(texts[at], 2, rng))}
        everything = [*texts, *garbled.values(), *(reply + end for reply in dull for end in ("", ".", "!"))]
        vectors = map_chunks(
            name, "utterances", everything, 8 * CHUNK, pool, lambda _, chunk: pool.submit(self.parts.sentences, chunk)
        )
        pieces = np.split(np.array(vectors), [len(texts), len(texts) + len(garbled)])
        return dict(zip(("vectors", "garbled", "dull"), pieces, strict=True)) | {
            "garbled_from": np.array(list(garbled), int)
        }

    def contrast(self, split: Split, weights: Snapshot, settings: QualitySettings) -> np.ndarray:
        return np.array(self._over("calibration", self.rewards, split, weights, contrast, self.parts.modules, settings))

    def probes(self, split: Split, count: int, weights: Snapshot, low: float) -> Metrics:
        models = self.parts.modules, self.parts.estimator if "estimator" in weights else None, self.parts.sentences
        return probe_metrics(self._over("probes", self.rewards, split, weights, probe, *models, count=count), low)

    def perplexity(self, split: Split, weights: Snapshot, speaker: int = AGENT) -> Metrics:
        model = self.parts.policy if speaker == AGENT else self.parts.user
        parts = self._over("perplexity", self.samplers, split, weights, _likelihood, model, speaker)
        logprob, tokens, words = (sum(column) for column in zip(*parts, strict=True))
        # Text without spaces has very long "words", whose perplexity would overflow.
        return {
            "perplexity": math.exp(loss) if (loss := -logprob / tokens) < _DIVERGED else math.inf,
            "word_perplexity": math.exp(min(-logprob / words, 700)),
        }

    def replies(self, split: Split, weights: Snapshot) -> Metrics:
        """Measure one sampled reply in place of each human one. Case is ignored."""
        replies, human = zip(
            *self._over("replies", self.samplers, split, weights, _replies, self.parts.policy), strict=True
        )
        used = sorted({word for text in replies + human for word in text.split()})
        if self.word_vectors:
            vectors = read_word_vectors(self.word_vectors, used)
        else:
            vectors = dict(
                zip(used, self.samplers.run(SentenceEncoder.word_vectors, self.parts.sentences, used), strict=True)
            )
        figures = {"bleu4": bleu4(replies, human)} if PAPERS else {}
        figures |= {"distinct1": distinct(replies, 1), "distinct2": distinct(replies, 2)}
        return figures | embedding_metrics(replies, human, vectors)

    def episodes(self, tasks: Sequence[Turn], weights: Snapshot, seed: int, turns: int | None = None) -> Groups:
        return play_and_score(self.samplers, self.play(turns), self.rewards, self.score, tasks, weights, seed)

    def conversations(self, split: Split, count: int, weights: Snapshot) -> Metrics:
        """Return the figures of new conversations. `reward` is the mean lowest module score of the agent's turns."""
        played = episodes_of(
            groups := self.episodes([each.opening() for each in split.dialogues[:count]], weights, self.seed)
        )
        metrics = {"reward": fmean(probabilities(np.array([step.rewards["quality"] for step in steps_of(played)])))}
        metrics |= {name: value for name, value in reward_means(groups).items() if name == "custom_reward"}
        return metrics | conversation_metrics(played, StopRules(self.parts.self_play))

    def everything(self, split: Split, count: int, weights: Snapshot) -> Metrics:
        return (
            self.perplexity(split, weights) | self.conversations(split, count, weights) | self.replies(split, weights)
        )
