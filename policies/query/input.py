"""A turn as the text, and so the tokens, that QP or RA reads."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tokenizers import Regex, decoders

from rejoinder.data.records import Message, Turn, one_line
from rejoinder.data.words import CHINESE
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.engine.language_models import end_of_turn
from rejoinder.policies.engine.vocabulary import for_typed_text
from rejoinder.policies.settings import InputSettings

_CHARACTERS_PER_TOKEN = 16
"""More than any tokenizer averages: text past this many characters for each token of a budget cannot fit."""
_CUE = "\nquery:\n"
"""What tells a causal model with no chat template that the query comes next."""
_WIDE = f"[{CHINESE}\u3000-\u303f\uff00-\uffef·]"
_SPACE_BESIDE_CHINESE = f"(?<={_WIDE}) +| +(?={_WIDE})"


class Source(NamedTuple):
    text: str
    tokens: Tokens
    truncated: bool


class _Piece(NamedTuple):
    """A marked utterance, such as "user: hello"."""

    text: str
    size: int
    clipped: bool


class QueryInput:
    """Writes `context: ... user: ... assistant: ...`, and for RA ` response: ...` after it.

    The marks are words because T5's tokenizer drops newlines. QP and RA see the same history. `context:` stands even
    with nothing after it: a model that always saw the mark writes much worse queries without it.
    """

    def __init__(self, tokenizer: Any, settings: InputSettings, causal: bool = False) -> None:
        self.settings, self.causal = settings, causal
        backend = tokenizer.backend_tokenizer
        self.templated = causal and bool(tokenizer.chat_template)
        self.frame = ("", _CUE if causal else "")
        """What stands before and after the marked text."""
        if self.templated:
            asking = [{"role": "user", "content": "\0"}]
            before, after = tokenizer.apply_chat_template(asking, tokenize=False, add_generation_prompt=True).split(
                "\0"
            )
            self.frame = before, after
        self._frame_ids = tokenizer(list(self.frame), add_special_tokens=False, split_special_tokens=False).input_ids
        if " " in backend.decode(backend.encode("北京").ids).strip():
            # BERT's tokenizers make a word of each Chinese character. Mended in the tokenizer, exports have it too.
            closing = decoders.Replace(Regex(_SPACE_BESIDE_CHINESE), "")
            backend.decoder = decoders.Sequence([backend.decoder, decoders.Fuse(), closing])
        self.tokenizer = for_typed_text(backend)
        self.unknown: int | None = tokenizer.unk_token_id
        self.end: int = (
            end_of_turn(tokenizer) if self.templated and settings.ends_with == "turn" else tokenizer.eos_token_id
        )
        self.room = settings.source_tokens - tokenizer.num_special_tokens_to_add()

    def sources(self, turns: Sequence[Turn], with_response: bool = False) -> list[Source]:
        piece = cache(self._piece)  # Turns of one dialogue share most of their utterances.
        texts, truncated = [], []
        context_budget = min(self.settings.context_tokens, self.room // 2)
        for turn in turns:
            moved = bool(self.settings.opening_as_context and context_budget and not turn.context and turn.position > 1)
            context, earlier = turn.messages[0].text if moved else one_line(turn.context), turn.position - moved
            head = [piece("context", context, context_budget)] if context_budget else []
            if skips := self._skips(turn):
                # Twice each, since the model learns too little from one token.
                head.insert(0, piece("skipped", " ".join(["skip skip"] * skips), self.room // 4))
            budget = left = self.room - sum(part.size for part in head)
            history: list[_Piece] = []
            newest_first = turn.history(limit=min(self.room, earlier))[::-1]
            for message, share in zip(newest_first, self._shares(newest_first, budget, piece), strict=False):
                part = piece(message.role, message.text, share)
                if history and part.size > left:
                    break
                history.append(part)
                left -= part.size
                if message.tool_text and (tool_tokens := self.settings.tool_tokens):
                    aside = piece("tool", message.tool_text, tool_tokens)
                    if aside.size <= left:
                        history[-1] = _Piece(f"{aside.text} {part.text}", aside.size + part.size, part.clipped)
                        left -= aside.size
            tail = [piece("response", turn.response, self.settings.response_tokens)] if with_response else []
            parts = [*head, *reversed(history), *tail]
            texts.append(" ".join(part.text for part in parts))
            truncated.append(len(history) < earlier or any(part.clipped for part in parts))
        return [Source(*each) for each in zip(texts, self.prompts(texts), truncated, strict=True)]

    def _shares(self, messages: Sequence[Message], budget: int, piece: Callable[[str, str, int], _Piece]) -> list[int]:
        """Return a budget for each of the messages that stay, newest first. The longest give up the most."""
        if (least := self.settings.message_tokens) is None:
            return [budget] * len(messages)
        sizes: list[int] = []
        floors: list[int] = []
        for message in messages:
            size = piece(message.role, message.text, budget).size
            floor = min(size, min(least, budget // 3) if sizes else budget // 3)
            if sum(floors) + floor > budget:
                break
            sizes.append(size)
            floors.append(floor)

        def capped(cap: int) -> list[int]:
            return [max(floor, min(size, cap)) for floor, size in zip(floors, sizes, strict=True)]

        shares = capped(bisect_right(range(budget + 1), budget, key=lambda cap: sum(capped(cap))) - 1)
        return [budget if share == size else share for share, size in zip(shares, sizes, strict=True)]

    def _skips(self, turn: Turn) -> int:
        count = self.settings.earlier_skips
        labels = [m.queries for m in turn.history(limit=4 * count) if m.role == "assistant" and m.queries is not None]
        return labels[-count:].count(())

    def prompts(self, texts: Sequence[str]) -> list[Tokens]:
        before, after = self._frame_ids
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=not self.templated)
        return [(*before, *encoding.ids, *after) for encoding in encodings]

    def unknown_text(self, texts: Sequence[str]) -> str:
        """The characters that the tokenizer cannot represent, as often as they occur."""
        cased = [self._cased(text) for text in texts]
        return "".join(
            "".join(text[start:end].split())
            for text, encoding in zip(cased, self.tokenizer.encode_batch(cased), strict=True)
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if token == self.unknown
        )

    def _piece(self, mark: str, text: str, budget: int) -> _Piece:
        """An utterance that is over its budget loses its middle, since a question may stand at either end."""
        spoken = mark in ("user", "assistant")
        found = self._one_end(mark, text, budget, keep_end=spoken)
        if not (found.clipped and spoken and self.settings.message_tokens):
            return found
        start = self._one_end(mark, text, (budget + 1) * 3 // 5, keep_end=False)
        end = self._one_end(mark, text, budget - start.size, keep_end=True).text.removeprefix(f"{mark}:")
        first, last = (words[:-1] or words for words in (start.text.split(" ")[1:], end.split()[::-1]))  # Whole words.
        joined = self._one_end(mark, " ".join([*first, "...", *last[::-1]]), budget, keep_end=False)
        return joined._replace(clipped=True)

    def _one_end(self, mark: str, text: str, budget: int, keep_end: bool) -> _Piece:
        whole = len(text)
        reach = budget * _CHARACTERS_PER_TOKEN
        text = self._cased(text[-reach:] if keep_end else text[:reach])
        while True:
            marked = f"{mark}: {text}".rstrip()
            offsets = self.tokenizer.encode(marked, add_special_tokens=False).offsets
            excess = len(offsets) - budget
            if excess <= 0 or not text:
                return _Piece(marked, len(offsets), len(text) < whole)
            lead = len(mark) + 2
            starts = [start - lead for start, end in offsets if end > lead]
            if excess >= len(starts):
                text = ""
            elif keep_end:
                text = text[max(1, starts[excess]) :].lstrip()
            else:
                text = text[: max(0, min(len(text) - 1, starts[-excess]))].rstrip()

    def _cased(self, text: str) -> str:
        return text.lower() if self.settings.lowercase else text

    def _body(self, query: str) -> list[int]:
        tokens = self.tokenizer.encode(self._cased(query), add_special_tokens=not self.causal).ids
        return tokens[:-1] if tokens and tokens[-1] == self.end else tokens

    def target(self, query: str) -> Tokens:
        return (*self._body(query)[: self.settings.query_tokens - 1], self.end)

    def cuts(self, query: str) -> bool:
        return len(self._body(query)) >= self.settings.query_tokens

    def texts(self, outputs: Sequence[Tokens]) -> list[str]:
        return [text.strip() for text in self.tokenizer.decode_batch(outputs)]
