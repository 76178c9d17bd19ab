"""SemiDQG's Stage 3 from public libraries. Every beam search stops once a turn has as many ended beams as it wants."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

Output = tuple[int, ...]
Beams = list[list[tuple[Output, float]]]
"""For each turn, its outputs with their mean log-probabilities, best first."""


def ranks_less_mean(scores: Tensor) -> Tensor:
    rewards = 1 / (1 + scores.argsort(descending=True).argsort())
    return rewards - rewards.mean()


def draw(mean_logprobs: Tensor, uniform: float) -> int:
    return int((mean_logprobs.softmax(0).cumsum(0)[:-1] <= uniform).sum())


class PapersWay:
    """`generate` in batches of 16, then a turn at a time, with its history repeated for each candidate."""

    def __init__(self, folder: Path, device: str, max_tokens: int) -> None:
        self.qp, self.ra = (AutoModelForSeq2SeqLM.from_pretrained(folder).to(device).eval() for _ in range(2))
        self.tokenizer, self.device, self.max_tokens = AutoTokenizer.from_pretrained(folder), device, max_tokens
        self.optimizer = torch.optim.Adam(self.qp.parameters(), lr=0.0, fused=True)

    def _inputs(self, texts: Sequence[str]) -> Any:
        return self.tokenizer(list(texts), padding=True, return_tensors="pt").to(self.device)

    def _mean_logprobs(self, model: Any, outputs: Sequence[Output], **inputs: Any) -> Tensor:
        labels = pad_sequence([torch.tensor(output) for output in outputs], True, -100).to(self.device)
        logits = model(
            **inputs, decoder_input_ids=model.prepare_decoder_input_ids_from_labels(labels), use_cache=False
        ).logits
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return -losses.view(labels.shape).sum(1) / (labels >= 0).sum(1)

    def _distinct(self, beams: list[tuple[Output, float]]) -> list[tuple[Output, float]]:
        first: dict[str, tuple[Output, float]] = {}
        for beam in beams:
            first.setdefault(self.tokenizer.backend_tokenizer.decode(beam[0]).strip(), beam)
        return list(first.values())

    def beams(self, sources: Sequence[str], count: int) -> Beams:
        found, end = [], self.tokenizer.eos_token_id
        for at in range(0, len(sources), 16):
            result = self.qp.generate(
                **self._inputs(sources[at : at + 16]),
                num_beams=count,
                num_return_sequences=count,
                early_stopping=True,
                max_new_tokens=self.max_tokens,
                return_dict_in_generate=True,
                output_scores=True,
            )
            rows = [tuple(row[: row.index(end) + 1] if end in row else row) for row in result.sequences[:, 1:].tolist()]
            beams = list(zip(rows, result.sequences_scores.tolist(), strict=True))
            found += [self._distinct(beams[first : first + count]) for first in range(0, len(beams), count)]
        return found

    @torch.no_grad()
    def score(self, sources: Sequence[str], beams: Beams) -> list[Tensor]:
        return [
            self._mean_logprobs(self.ra, [output for output, _ in group], **self._inputs([source] * len(group))).cpu()
            for source, group in zip(sources, beams, strict=True)
        ]

    def _backward(self, sources: Sequence[str], beams: Beams, scores: list[Tensor], uniforms: Sequence[float]) -> None:
        for source, group, score, uniform in zip(sources, beams, scores, uniforms, strict=True):
            logprobs = self._mean_logprobs(
                self.qp, [output for output, _ in group], **self._inputs([source] * len(group))
            )
            drawn = draw(logprobs.detach(), uniform)
            (-float(ranks_less_mean(score)[drawn]) * logprobs[drawn] / len(sources)).backward()

    def update(self, sources: Sequence[str], beams: Beams, scores: list[Tensor], uniforms: Sequence[float]) -> float:
        """Returns the gradient's norm."""
        self._backward(sources, beams, scores, uniforms)
        norm = torch.nn.utils.clip_grad_norm_(self.qp.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)


class Assembly(PapersWay):
    """CTranslate2's beams, then transformers by length, with `encoder_outputs` reused and only the drawn one updated.

    The conversion to CTranslate2, which a user would repeat as QP learns, is not timed.
    """

    def __init__(self, folder: Path, device: str, max_tokens: int, threads: int, scratch: Path) -> None:
        import ctranslate2

        super().__init__(folder, device, max_tokens)
        converted = ctranslate2.converters.TransformersConverter(str(folder)).convert(str(scratch / "ct2"), force=True)
        self.translators = {
            kind: ctranslate2.Translator(converted, device, compute_type=kind, intra_threads=threads)
            for kind in ("float32", "int8")
        }
        self.batch = 4 if device == "cpu" else 32

    def beams(self, sources: Sequence[str], count: int, kind: str = "float32") -> Beams:
        tokens = [self.tokenizer.convert_ids_to_tokens(row) for row in self.tokenizer(list(sources)).input_ids]
        results = self.translators[kind].translate_batch(
            tokens,
            max_batch_size=4 * self.batch,
            beam_size=count,
            num_hypotheses=count,
            min_decoding_length=0,
            max_decoding_length=self.max_tokens,
            return_scores=True,
            return_end_token=True,
        )
        ids = self.tokenizer.convert_tokens_to_ids
        return [
            self._distinct([(tuple(ids(h)), s) for h, s in zip(r.hypotheses, r.scores, strict=True)]) for r in results
        ]

    def _by_length(self, sources: Sequence[str]) -> list[list[int]]:
        order = sorted(range(len(sources)), key=lambda index: len(sources[index]))
        return [order[at : at + self.batch] for at in range(0, len(order), self.batch)]

    @torch.no_grad()
    def score(self, sources: Sequence[str], beams: Beams) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for batch in self._by_length(sources):
            inputs, sizes = self._inputs([sources[index] for index in batch]), [len(beams[index]) for index in batch]
            owners = [row for row, size in enumerate(sizes) for _ in range(size)]
            encoded = self.ra.encoder(**inputs).last_hidden_state[owners]
            outputs = [output for index in batch for output, _ in beams[index]]
            scores = self._mean_logprobs(
                self.ra, outputs, encoder_outputs=(encoded,), attention_mask=inputs.attention_mask[owners]
            )
            found.update(zip(batch, scores.cpu().split(sizes), strict=True))
        return [found[index] for index in range(len(sources))]

    def _backward(self, sources: Sequence[str], beams: Beams, scores: list[Tensor], uniforms: Sequence[float]) -> None:
        for batch in self._by_length(sources):
            drawn = {
                index: draw(torch.tensor([score for _, score in beams[index]]), uniforms[index]) for index in batch
            }
            rewards = torch.stack([ranks_less_mean(scores[index])[at] for index, at in drawn.items()]).to(self.device)
            outputs = [beams[index][at][0] for index, at in drawn.items()]
            logprobs = self._mean_logprobs(self.qp, outputs, **self._inputs([sources[index] for index in batch]))
            (-(rewards * logprobs).sum() / len(sources)).backward()
