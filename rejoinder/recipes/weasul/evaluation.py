"""How good an agent is: at predicting human replies, at writing its own, and in conversation."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from rejoinder.actors.dialogue_workers import DialogueRewardActor, Simulator
from rejoinder.actors.pool import Pool, in_order
from rejoinder.actors.sharing import Shared
from rejoinder.actors.weights import Version
from rejoinder.policies.endings import StopRules
from rejoinder.policies.history import AGENT, Corpus
from rejoinder.policies.self_play import Conversation
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.recipes.weasul.data import Messages, opening
from rejoinder.recipes.weasul.metrics import bleu4, conversation_metrics, distinct, embedding_metrics, read_word_vectors
from rejoinder.rewards.negatives import shuffled
from rejoinder.rewards.probes import Scores, probe_metrics
from rejoinder.rewards.quality import lowest_scores
from rejoinder.rewards.settings import QualitySettings
from rejoinder.runs.job import Metrics, map_chunks
from rejoinder.seeds import derive_seed

CHUNK = 128
"""Dialogues in one call."""
_DIVERGED = 30
"""Nats for each token. Guessing blindly among a million tokens takes 14."""
_GARBLED_SHARE = 0.25
"""Of the utterances, how many also get a bigram-shuffled vector. Each costs a pass of the sentence encoder."""


class Split(NamedTuple):
    dialogues: Sequence[Messages]
    corpus: Shared[Corpus]
    key: str = ""


class Yardstick(NamedTuple):
    """The user and the modules as the supervised stage left them. The agent cannot move this measure."""

    user: Version
    modules: Version
    settings: SelfPlaySettings
    custom: bool = False
    """Whether the user's own reward is measured too."""


class Evaluator:
    def __init__(self, simulators: Pool, rewards: Pool, seed: int, word_vectors: str | None = None) -> None:
        self.simulators, self.rewards, self.seed, self.word_vectors = simulators, rewards, seed, word_vectors

    def embed(
        self, name: str, dialogues: Sequence[Messages], dull: Sequence[str] = (), garble: bool = False
    ) -> dict[str, np.ndarray]:
        """The vectors of a `Corpus`."""
        texts = [message.content for messages in dialogues for message in messages]
        rng = np.random.default_rng(derive_seed(self.seed, name))
        chosen = np.flatnonzero(rng.random(len(texts)) < _GARBLED_SHARE * garble).tolist()
        garbled = {at: text for at in chosen if (text := shuffled(texts[at], 2, rng))}
        everything = [*texts, *garbled.values(), *(reply + end for reply in dull for end in ("", ".", "!"))]

        def submit(_: int, chunk: list[str]) -> Future[np.ndarray]:
            return self.simulators.submit(Simulator.embed, chunk)

        vectors = np.concatenate(map_chunks(name, "utterances", everything, 8 * CHUNK, self.simulators, submit))
        pieces = np.split(vectors, [len(texts), len(texts) + len(garbled)])
        garbled_from = np.array(list(garbled), int)
        return dict(zip(("vectors", "garbled", "dull"), pieces, strict=True)) | {"garbled_from": garbled_from}

    def contrast(self, split: Split, modules: Version, settings: QualitySettings) -> np.ndarray:
        def submit(number: int, chunk: list[int]) -> Future[np.ndarray]:
            seed = derive_seed(self.seed, "calibration", number)
            return self.rewards.submit(DialogueRewardActor.contrast, chunk, split.corpus, modules, settings, seed)

        dialogues = range(len(split.dialogues))
        return np.concatenate(map_chunks("contrasts", "dialogues", dialogues, CHUNK, self.rewards, submit))

    def probes(self, split: Split, count: int, modules: Version, estimator: Version | None, low: float) -> Metrics:
        def submit(number: int, chunk: list[int]) -> Future[Scores]:
            rng = np.random.default_rng(seed := derive_seed(self.seed, "probes", number))
            replies = [
                m.content for index in chunk for m in split.dialogues[index] if m.role == "assistant" and m.learned
            ]
            texts = {at: text for at, reply in enumerate(replies) if (text := shuffled(reply, 1, rng))}
            vectors = self.simulators.submit(Simulator.embed, list(texts.values()))
            arguments = (chunk, split.corpus, list(texts), vectors, modules, estimator, seed)
            return self.rewards.submit(DialogueRewardActor.probe, *arguments)

        dialogues = range(len(split.dialogues))[:count]
        return probe_metrics(map_chunks("probes", "dialogues", dialogues, CHUNK, self.rewards, submit), low)

    def perplexity(self, split: Split, weights: Version, speaker: int = AGENT) -> Metrics:
        def submit(_: int, chunk: list[int]) -> Future[tuple[float, int, int]]:
            return self.simulators.submit(Simulator.likelihood, chunk, split.corpus, weights, speaker)

        parts = map_chunks("perplexity", "dialogues", range(len(split.dialogues)), CHUNK, self.simulators, submit)
        logprob, tokens, words = (sum(column) for column in zip(*parts, strict=True))
        # Text without spaces has very long "words", whose perplexity would overflow.
        return {
            "perplexity": math.exp(loss) if (loss := -logprob / tokens) < _DIVERGED else math.inf,
            "word_perplexity": math.exp(min(-logprob / words, 700)),
        }

    def replies(self, split: Split, agent: Version) -> Metrics:
        """One sampled reply in place of each human one. Case is ignored."""

        def submit(number: int, chunk: list[int]) -> Future[list[str]]:
            return self.simulators.submit(Simulator.reply, chunk, split.corpus, agent, derive_seed(self.seed, number))

        parts = map_chunks("replies", "dialogues", range(len(split.dialogues)), CHUNK, self.simulators, submit)
        replies = [reply.lower() for part in parts for reply in part]
        human = [
            m.content.lower() for messages in split.dialogues for m in messages if m.role == "assistant" and m.learned
        ]
        used = sorted({word for text in replies + human for word in text.split()})
        if self.word_vectors:
            vectors = read_word_vectors(self.word_vectors, used)
        else:
            vectors = dict(zip(used, self.simulators.submit(Simulator.word_vectors, used).result(), strict=True))
        figures = {"bleu4": bleu4(replies, human), "distinct1": distinct(replies, 1), "distinct2": distinct(replies, 2)}
        return figures | embedding_metrics(replies, human, vectors)

    def play(
        self, starters: Sequence[Messages], agent: Version, yardstick: Yardstick, number: int
    ) -> Future[list[Conversation]]:
        """The conversations of one numbered chunk."""
        seed = derive_seed(self.seed, "conversations", number)
        return self.simulators.submit(Simulator.play, starters, agent, yardstick.user, yardstick.settings.plain(), seed)

    def measured(
        self, starters: Sequence[Messages], agent: Version, yardstick: Yardstick, number: int
    ) -> Future[tuple[list[Conversation], np.ndarray]]:
        """With the logits of each agent turn."""
        played = self.play(starters, agent, yardstick, number)
        return self.rewards.submit(DialogueRewardActor.measure, played, yardstick.modules)

    def conversations(self, split: Split, count: int, agent: Version, yardstick: Yardstick) -> Metrics:
        """`reward` is the mean, over the agent's turns, of the lowest module score."""
        starters = [opening(messages) for messages in split.dialogues[:count]]
        parts = map_chunks(
            "conversations",
            "dialogues",
            starters,
            CHUNK,
            self.simulators,
            lambda number, chunk: self.measured(chunk, agent, yardstick, number),
        )
        played = [conversation for conversations, _ in parts for conversation in conversations]
        metrics = {"reward": float(lowest_scores(np.concatenate([logits for _, logits in parts])).mean())}
        if yardstick.custom:
            rewards = (self.rewards.submit(DialogueRewardActor.custom_rewards, each) for each, _ in parts)
            metrics["custom_reward"] = float(np.concatenate(list(in_order(rewards, self.rewards))).mean())
        return metrics | conversation_metrics(played, StopRules(yardstick.settings))

    def everything(self, split: Split, count: int, agent: Version, yardstick: Yardstick) -> Metrics:
        return (
            self.perplexity(split, agent)
            | self.conversations(split, count, agent, yardstick)
            | self.replies(split, agent)
        )
