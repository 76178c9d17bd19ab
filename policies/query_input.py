"""A turn as the text, and so the tokens, that QP or RA reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Regex, decoders

from rejoinder.data.records import Turn
from rejoinder.data.words import CHINESE
from rejoinder.policies.interface import Tokens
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
        self.tokenizer = tokenizer.backend_tokenizer
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.templated = causal and bool(tokenizer.chat_template)
        self.frame = ("", _CUE if causal else "")
        """What stands before and after the marked text."""
        if self.templated:
            asking = [{"role": "user", "content": "\0"}]
            before, after = tokenizer.apply_chat_template(asking, tokenize=False, add_generation_prompt=True).split(
                "\0"
            )
            self.frame = before, after
        self.tokenizer.encode_special_tokens = False
        self._frame_ids = [self.tokenizer.encode(text, add_special_tokens=False).ids for text in self.frame]
        self.tokenizer.encode_special_tokens = True  # A "</s>" that somebody typed stays text.
        if " " in self.tokenizer.decode(self.tokenizer.encode("北京").ids).strip():
            # BERT's tokenizers make a word of each Chinese character. Mended in the tokenizer, exports have it too.
            closing = decoders.Replace(Regex(_SPACE_BESIDE_CHINESE), "")
            self.tokenizer.decoder = decoders.Sequence([self.tokenizer.decoder, decoders.Fuse(), closing])
        self.unknown: int | None = tokenizer.unk_token_id
        self.end: int = tokenizer.eos_token_id
        self.room = settings.source_tokens - tokenizer.num_special_tokens_to_add()

    def sources(self, turns: Sequence[Turn], with_response: bool = False) -> list[Source]:
        pieces: dict[tuple[str, str, int], _Piece] = {}  # Turns of one dialogue share most of their utterances.

        def piece(mark: str, text: str, budget: int) -> _Piece:
            if (mark, text, budget) not in pieces:
                pieces[mark, text, budget] = self._piece(mark, text, budget)
            return pieces[mark, text, budget]

        texts, truncated = [], []
        context_budget = min(self.settings.context_tokens, self.room // 2)
        for turn in turns:
            moved = bool(self.settings.opening_as_context and context_budget and not turn.context and turn.position > 1)
            context, earlier = turn.messages[0].content if moved else turn.context, turn.position - moved
            head = [piece("context", context, context_budget)] if context_budget else []
            if skips := self._skips(turn):
                # Twice each, since the model learns too little from one token.
                head.insert(0, piece("skipped", " ".join(["skip skip"] * skips), self.room // 4))
            budget = left = self.room - sum(part.size for part in head)
            history: list[_Piece] = []
            for message in reversed(turn.history(limit=min(self.room, earlier))):
                part = piece(message.role, message.content, budget)
                if history and part.size > left:
                    break
                history.append(part)
                left -= part.size
                if message.aside and (tool_tokens := self.settings.tool_tokens):
                    aside = piece("tool", message.aside, tool_tokens)
                    if aside.size <= left:
                        history[-1] = _Piece(f"{aside.text} {part.text}", aside.size + part.size, part.clipped)
                        left -= aside.size
            tail = [piece("response", turn.response, self.settings.response_tokens)] if with_response else []
            parts = [*head, *reversed(history), *tail]
            texts.append(" ".join(part.text for part in parts))
            truncated.append(len(history) < earlier or any(part.clipped for part in parts))
        return [Source(*each) for each in zip(texts, self.prompts(texts), truncated, strict=True)]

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
        """An utterance that is over its budget keeps its end, where a question usually is. Others keep their start."""
        keep_end, whole = mark in ("user", "assistant"), len(text)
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
