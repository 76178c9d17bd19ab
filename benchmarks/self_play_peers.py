"""WeaSuL's self-play from plain transformers and sentence-transformers."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rejoinder.data.records import one_line
from rejoinder.environments.endings import StopRules
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.engine.vocabulary import END, START
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.policies.weasul.blocking import DynamicBlocking
from rejoinder.policies.weasul.history import History
from rejoinder.policies.weasul.model import DialogueModel


def _plain(module: nn.Module) -> Any:
    """A copy with torch's own linear layers."""
    copied = copy.deepcopy(module).eval()
    for layer in copied.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = nn.Linear
    return copied


class PlainModel:
    """The same weights, through the Hugging Face modules' own `forward`."""

    def __init__(self, model: DialogueModel) -> None:
        self.encoder, self.decoder = _plain(model.encoder), _plain(model.decoder)
        self.project, self.likeness, self.settings = _plain(model.project), _plain(model.likeness), model.settings

    def encode(self, histories: Sequence[History]) -> tuple[Tensor, Tensor]:
        rows = []
        for history in histories:
            vectors, speakers, speaker = history.last(self.settings.window)
            count = len(speakers)
            cosines, features = vectors @ vectors.T, np.zeros((count + 1, 4), np.float32)
            for at in range(1, count):
                before = cosines[at, :at]
                features[at + 1] = before[-1], before[-2] if at > 1 else 0, max(0, before.max()), before.mean()
            content = np.concatenate([np.zeros((1, vectors.shape[1]), np.float32), vectors])
            rows.append(
                (
                    content,
                    features,
                    [0] + [1] * count,
                    [speaker, *speakers],
                    [0, *range(count, 0, -1)],
                    [1] * (count + 1),
                )
            )
        contents, likeness, kinds, roles, ages, mask = (
            pad_sequence([torch.tensor(row) for row in column], batch_first=True).to(self.encoder.device)
            for column in zip(*rows, strict=True)
        )
        inputs = self.project(contents) + self.likeness(likeness) + self.encoder.embeddings.word_embeddings(kinds)
        output = self.encoder(inputs_embeds=inputs, token_type_ids=roles, position_ids=ages, attention_mask=mask)
        return output.last_hidden_state, mask

    @torch.no_grad()
    def sample(
        self, histories: Sequence[History], count: int, bans: Sequence[dict[int, list[int]]], temperature: float
    ) -> list[tuple[list[int], float]]:
        """`count` replies to each history with their mean log-probabilities, by a loop with a key-value cache."""
        states, mask = (tensor.repeat_interleave(count, 0) for tensor in self.encode(histories))
        tokens, cache = torch.full((len(states), 1), START, device=states.device), None
        done, totals, columns = torch.zeros_like(tokens).bool(), torch.zeros_like(tokens).float(), []
        for _ in range(self.settings.reply_tokens):
            output = self.decoder(
                tokens, encoder_hidden_states=states, encoder_attention_mask=mask, cache=cache, use_cache=True
            )
            cache, probs = output.cache, (output.logits[:, -1] / temperature).softmax(-1)
            for row, (banned, last) in enumerate(zip(bans, tokens[:, 0].tolist(), strict=False)):
                if last in banned:
                    probs[row, banned[last]] *= 1e-30
            tokens = torch.multinomial(probs, 1).masked_fill(done, END)
            totals += probs.gather(1, tokens).log().masked_fill(done, 0)
            columns.append(tokens)
            if (done := done | (tokens == END)).all():
                break
        rows = [row[: row.index(END) + 1] if END in row else row for row in torch.cat(columns, 1).tolist()]
        return [(row, total / len(row)) for row, total in zip(rows, totals[:, 0].tolist(), strict=True)]


class PlainSelfPlay:
    def __init__(self, agent: DialogueModel, user: DialogueModel, embed: SentenceEncoder, batched: bool) -> None:
        """Batched, it keeps each utterance's vector. Otherwise it plays one dialogue at a time, and keeps none."""
        self.agent, self.user, self.sentences = PlainModel(agent), PlainModel(user), _plain(embed.model)
        self.vocabulary, self.bannable = agent.vocabulary, DynamicBlocking(agent.vocabulary.pieces()).bannable
        self.temperature, self.batched = agent.settings.temperature, batched

    def __call__(self, starters: Sequence[str], settings: SelfPlaySettings, seed: int) -> list[list[str]]:
        torch.manual_seed(seed)
        self.rng, dialogues = (
            np.random.default_rng(seed),
            [[starter] for starter in starters for _ in range(1 + settings.samples)],
        )
        self.exploring = {id(dialogue) for dialogue in dialogues[:: 1 + settings.samples]}
        self.vectors: dict[str, np.ndarray] = {}
        for batch in [dialogues] if self.batched else [[dialogue] for dialogue in dialogues]:
            self._play(batch, settings)
        return dialogues

    def _text(self, tokens: list[int]) -> str:
        """The built-in model reads each utterance on one line."""
        return one_line(self.vocabulary.decode([tuple(tokens)])[0])

    def _embed(self, texts: Sequence[str]) -> None:
        if new := [text for text in dict.fromkeys(texts) if not (self.batched and text in self.vectors)]:
            self.vectors.update(zip(new, self.sentences.encode(new, normalize_embeddings=True), strict=True))

    def _histories(self, dialogues: Sequence[list[str]]) -> list[History]:
        self._embed([text for dialogue in dialogues for text in dialogue])
        return [
            History(np.stack([self.vectors[text] for text in d]), np.arange(len(d)) % 2, len(d) % 2) for d in dialogues
        ]

    def _bans(self, dialogue: list[str], settings: SelfPlaySettings) -> list[dict[int, list[int]]]:
        bigrams = {pair for tokens in self.vocabulary.encode(dialogue[-2:]) for pair in pairwise(tokens)}
        bans: list[dict[int, list[int]]] = [{} for _ in range(settings.candidates)]
        for banned in bans:
            for first, second in sorted(bigrams):
                if self.bannable[second] and self.rng.random() < settings.blocking:
                    banned.setdefault(first, []).append(second)
        return bans

    def _play(self, live: list[list[str]], settings: SelfPlaySettings) -> None:
        rules = StopRules(settings)
        for turn in range(settings.turns):
            if turn and live:
                going = []
                for dialogue, (tokens, _) in zip(
                    live, self.user.sample(self._histories(live), 1, [], self.temperature), strict=True
                ):
                    if tokens != [END]:
                        dialogue.append(self._text(tokens))
                        going += [dialogue] * (not rules.repeats(dialogue[-1], dialogue[-3]))
                live = going
            if not live:
                break
            exploring, plain = (
                [each for each in live if (id(each) in self.exploring) == kind] for kind in (True, False)
            )
            for side, count in ((exploring, settings.candidates), (plain, 1)):
                bans = [banned for dialogue in side if side is exploring for banned in self._bans(dialogue, settings)]
                replies = self.agent.sample(self._histories(side), count, bans, self.temperature) if side else []
                for at, dialogue in enumerate(side):
                    ranked = sorted(replies[at * count : (at + 1) * count], key=lambda reply: -reply[1])
                    pool = ranked if self.rng.random() < settings.exploration else ranked[:2]
                    dialogue.append(self._text(pool[self.rng.integers(len(pool))][0]))
            self._embed([dialogue[-1] for dialogue in live])  # The quality modules need these.
            live = [dialogue for dialogue in live if not rules.fault(dialogue[-1], dialogue[-3] if turn else "")]
