"""WeaSuL's encoder (section 3.3): BERT over the vectors of a history's utterances."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from rejoinder.policies.engine.architectures import bert_stack
from rejoinder.policies.engine.kernels import accelerate
from rejoinder.policies.engine.layout import Layout
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.weasul.history import History

_CLS, _LEFT, _RIGHT = range(3)


def bert_config(settings: AgentSettings, **rest: Any) -> BertConfig:
    return BertConfig(
        hidden_size=settings.width,
        intermediate_size=4 * settings.width,
        num_attention_heads=settings.heads,
        hidden_dropout_prob=settings.dropout,
        attention_probs_dropout_prob=settings.dropout,
        pad_token_id=None,
        **rest,
    )


class HistoryEncoder(nn.Module):
    def __init__(self, settings: AgentSettings, vector_size: int) -> None:
        super().__init__()
        self.settings = settings
        config = bert_config(
            settings,
            vocab_size=3,
            num_hidden_layers=settings.encoder_layers,
            max_position_embeddings=settings.window + 1,
        )
        self.encoder = BertModel(config, add_pooling_layer=False)
        self.project = nn.Linear(vector_size, settings.width)
        self.likeness = nn.Linear(4, settings.width, bias=False)
        nn.init.normal_(self.likeness.weight, std=0.05)
        accelerate(self)
        self._encoder = bert_stack(self.encoder)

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


def _likeness(vectors: Tensor, layout: Layout) -> Tensor:
    """Return each utterance's cosine to the two before it, and its highest and mean cosine to all earlier ones.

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
