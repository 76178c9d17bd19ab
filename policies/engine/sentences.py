"""Frozen Sentence-BERT vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from rejoinder.policies.engine.architectures import bert_stack
from rejoinder.policies.engine.batching import inference_batches
from rejoinder.policies.engine.kernels import accelerate
from rejoinder.policies.engine.layout import Layout

_FIRST_POSITIONS = {"bert": 0, "roberta": 2, "xlm-roberta": 2}


class SentenceEncoder(nn.Module):
    """Vectors, by default of unit length. A mean-pooled BERT or RoBERTa, as most are, runs without padding."""

    def __init__(self, folder: Path, unit: bool = True) -> None:
        from sentence_transformers import SentenceTransformer  # Two seconds that SemiDQG seldom needs.

        super().__init__()
        self.unit = unit
        self.model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"use_safetensors": True})
        self.size: int = self.model.get_embedding_dimension()
        accelerate(self.model)
        self.stack, self.first_position = None, 0
        kinds = [type(module).__name__ for module in self.model]
        if kinds in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            bert, mean_pooled = self.model[0].auto_model, self.model[1].pooling_mode == "mean"
            if (
                bert.config.model_type in _FIRST_POSITIONS
                and mean_pooled
                and unit
                and not self.model.default_prompt_name
            ):
                self.stack, self.first_position = bert_stack(bert), _FIRST_POSITIONS[bert.config.model_type]

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> np.ndarray:
        """Return the texts' vectors, as [texts, size]. Equal texts are embedded once."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        if not rows:
            return np.zeros((0, self.size), np.float32)
        vectors = self._embed(list(rows)).float()
        return (F.normalize(vectors, dim=1) if self.unit else vectors).cpu().numpy()[[rows[text] for text in texts]]

    @torch.no_grad()
    def word_vectors(self, words: Sequence[str]) -> np.ndarray:
        """Return the mean input embedding of each word's tokens, as [words, width]."""
        table = self.model[0].auto_model.get_input_embeddings().weight
        pieces = self.model.tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
        return torch.stack([table[ids].sum(0) / max(len(ids), 1) for ids in pieces]).float().cpu().numpy()

    def _embed(self, texts: list[str]) -> torch.Tensor:
        if self.stack is None:
            return self.model.encode(texts, convert_to_tensor=True, show_progress_bar=False)
        tokens = self.model.tokenizer(texts, truncation=True, max_length=self.model.max_seq_length)["input_ids"]
        sums = torch.zeros(len(texts), self.size, device=self.model.device)
        for batch in inference_batches([len(row) for row in tokens], self.model.device):
            layout = Layout([len(tokens[index]) for index in batch], self.model.device)
            ids = layout.tensor(np.concatenate([tokens[index] for index in batch]))
            rows = self.stack.embed(ids, layout.tensor(layout.positions() + self.first_position))
            sums.index_add_(0, layout.tensor(np.repeat(batch, layout.lengths)), self.stack.encode(rows, layout).float())
        return sums
