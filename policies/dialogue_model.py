"""WeaSuL's policy (section 3.3): a BERT encoder over utterance vectors, and a BERT decoder over a reply's tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertLMHeadModel, BertModel

from rejoinder.policies.architectures import bert_stack
from rejoinder.policies.batching import score_in_batches
from rejoinder.policies.decoder import Decoder
from rejoinder.policies.decoding import Bans, decode
from rejoinder.policies.history import MAX_SCORED_TOKENS, History
from rejoinder.policies.interface import Candidate, Decoding, Tokens
from rejoinder.policies.kernels import accelerate
from rejoinder.policies.layout import Layout
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.vocabulary import END, START

_CLS, _LEFT, _RIGHT = range(3)


class DialogueModel(nn.Module):
    """The agent, and likewise the user simulator, whose end signal is an empty reply."""

    def __init__(self, settings: AgentSettings, vector_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.settings = settings
        shape = {
            "hidden_size": settings.width,
            "intermediate_size": 4 * settings.width,
            "num_attention_heads": settings.heads,
            "hidden_dropout_prob": settings.dropout,
            "attention_probs_dropout_prob": settings.dropout,
            "pad_token_id": None,
        }
        self.encoder = BertModel(
            BertConfig(
                vocab_size=3,
                num_hidden_layers=settings.encoder_layers,
                max_position_embeddings=settings.window + 1,
                **shape,
            ),
            add_pooling_layer=False,
        )
        self.decoder = BertLMHeadModel(
            BertConfig(
                vocab_size=vocabulary_size,
                num_hidden_layers=settings.decoder_layers,
                max_position_embeddings=max(MAX_SCORED_TOKENS, settings.reply_tokens),
                is_decoder=True,
                add_cross_attention=True,
                **shape,
            )
        )
        self.project = nn.Linear(vector_size, settings.width)
        self.likeness = nn.Linear(4, settings.width, bias=False)
        nn.init.normal_(self.likeness.weight, std=0.05)
        accelerate(self)
        self._encoder = bert_stack(self.encoder)
        self._decoder = Decoder(bert_stack(self.decoder.bert), self.decoder.cls, START, END)

    def encode(self, histories: Sequence[History], marked: Sequence[int] | None = None) -> tuple[Tensor, Layout]:
        """Packed rows: for each history a CLS slot, then its latest utterances.

        Positions count back from the newest utterance and speakers are given outright, so neither changes its
        meaning as the window slides. The last `marked[i]` utterances are the right-hand piece of Eq. 1.
        """
        histories = [history.last(self.settings.window) for history in histories]
        layout = Layout([len(history.speakers) + 1 for history in histories], self.project.weight.device)
        slots = layout.positions()
        ages = np.where(slots > 0, layout.lengths.repeat(layout.lengths) - slots, 0)
        right = ages <= np.repeat(marked, layout.lengths) if marked else False
        kinds = np.where(slots > 0, np.where(right, _RIGHT, _LEFT), _CLS)
        speakers = np.concatenate(
            [part for history in histories for part in ([history.next_speaker], history.speakers)]
        )
        vectors = np.zeros((len(slots), self.project.in_features), np.float32)
        vectors[slots > 0] = np.concatenate([history.vectors for history in histories])

        tables, content = self.encoder.embeddings, layout.tensor(vectors)
        x = (
            tables.word_embeddings(layout.tensor(kinds))
            + tables.token_type_embeddings(layout.tensor(speakers))
            + tables.position_embeddings(layout.tensor(ages))
            + self.project(content)
            + self.likeness(_likeness(content, layout))
        )
        return self._encoder.encode(tables.LayerNorm(x), layout), layout

    @torch.no_grad()
    def generate(
        self, states: Sequence[History], decoding: Decoding, bans: Bans | None = None
    ) -> list[list[Candidate]]:
        return decode(self._decoder, *self.encode(states), decoding, self.settings.reply_tokens, bans)

    def score(self, states: Sequence[History], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0) -> Tensor:
        return self._decoder.score(*self.encode(states), outputs, temperature)

    def score_in_batches(
        self, states: Sequence[History], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0
    ) -> Tensor:
        costs = [len(state.speakers) + sum(map(len, group)) for state, group in zip(states, outputs, strict=True)]
        return score_in_batches(self, states, outputs, costs, self.project.weight.device, temperature)


def _likeness(vectors: Tensor, layout: Layout) -> Tensor:
    """Each utterance's cosine to the one before, to the one before that, and the highest and mean over all earlier.

    Without these the quality modules cannot tell a copy of an earlier turn from a very relevant reply.
    """
    features = []
    for group in layout.pad(vectors):
        with torch.autocast(group.device.type, enabled=False):
            earlier = (group @ group.transpose(1, 2)).tril(-1)
        slot = torch.arange(group.shape[1], device=group.device)
        back = [earlier[:, slot, (slot - distance).clamp(min=0)] for distance in (1, 2)]
        features.append(torch.stack([*back, earlier.amax(2), earlier.sum(2) / (slot - 1).clamp(min=1)], 2)[:, None])
    return layout.pack_heads(features)
