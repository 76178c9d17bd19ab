"""A conversation as the prompt that a model's own chat template makes of it."""

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain, groupby
from os.path import commonprefix
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

from rejoinder.data.records import Entry
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.calls import TOOLS_PREAMBLE, calling_message
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.engine.language_models import end_of_turn, is_causal
from rejoinder.policies.engine.vocabulary import Vocabulary

_TEMPLATES = {
    True: "{% for m in messages %}{{ m.role + ':\\n' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}",
    False: "{% for m in messages %}{{ m.role + ':\\n' + m.content + '\\n' }}{% endfor %}{{ eos_token }}",
}
"""For a model that has none, by whether it is causal."""
_DATE = date(2024, 7, 26)
"""The date that Llama's templates fall back on."""
_BREAK = "\ue000"
"""Put inside a special token that somebody typed. The prompt is tokenized in pieces there, so the token stays text."""
_FEWEST_TOKENS = 8
_ASKED = [{"role": "user", "content": "?"}]
_PROBE_ID = "call00001"
_NO_PARAMETERS = {"type": "object", "properties": {}}


def settled_template(tokenizer: Any) -> str:
    """Return the chat template, changed so that it is the same on every day and leaves no reasoning open."""
    template = tokenizer.get_chat_template()
    template = re.sub(r"""strftime_now\((["'])(.*?)\1\)""", lambda found: repr(_DATE.strftime(found[2])), template)
    if "enable_thinking" in template:
        template = "{% set enable_thinking = enable_thinking | default(false) %}" + template
    prompt = tokenizer.apply_chat_template(_ASKED, chat_template=template, tokenize=False, add_generation_prompt=True)
    closing = "{% if add_generation_prompt %}{{ '\\n</think>\\n\\n' }}{% endif %}"
    return template.removesuffix("\n") + closing if prompt.rstrip().endswith("<think>") else template


def as_the_user_sees(
    messages: Sequence[Entry],
    fields: Mapping[str, Any],
    instruction: str | None,
    shown: Sequence[str] = ("persona", "goal"),
) -> list[Entry]:
    """Return a conversation with the roles swapped, and without the assistant's instructions and tools."""
    about = [f"Your {name}: {fields[name]}" for name in shown if fields.get(name)]
    swapped = {"user": "assistant", "assistant": "user"}
    said = [{"role": swapped[m["role"]], "content": m["content"]} for m in messages if m["role"] in swapped]
    opening = [{"role": "system", "content": "\n".join([instruction, *about])}] if instruction else []
    return opening + _alternating([each for each in said if each["content"]])


def _alternating(messages: Sequence[Entry]) -> list[Entry]:
    """Join one speaker's messages in a row, and add an empty one where the user does not speak first or last."""
    runs = groupby([{"role": "user"}, *messages, {"role": "user"}], lambda each: each["role"])
    return [{"role": role, "content": "\n".join(filter(None, (m.get("content") for m in run)))} for role, run in runs]


def _parsed(call: Entry) -> Entry:
    """Logs hold a call's arguments as JSON text, and templates expect an object."""
    with suppress(ValueError, TypeError):
        return call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
    return call


def _in_words(message: Entry) -> Entry:
    """Return a message for a template that knows only the user and the assistant."""
    calls = [
        f"<tool_call>{json.dumps(c['function'], ensure_ascii=False)}</tool_call>" for c in message.get("tool_calls", ())
    ]
    text = f"<tool_response>{message['content']}</tool_response>" if message["role"] == "tool" else message["content"]
    return {
        "role": "assistant" if message["role"] == "assistant" else "user",
        "content": "\n".join(filter(None, [text, *calls])),
    }


class ChatInput:
    def __init__(self, folder: Path, budget: int, window: int = 20) -> None:
        self.tokenizer, self.budget, self.window = AutoTokenizer.from_pretrained(folder), budget, window
        self.tokenizer.chat_template = self.tokenizer.chat_template or _TEMPLATES[is_causal(folder)]
        end = end_of_turn(self.tokenizer) if is_causal(folder) else self.tokenizer.eos_token_id
        self.vocabulary = Vocabulary(self.tokenizer.backend_tokenizer, end)
        special = [each.content for each in self.tokenizer.added_tokens_decoder.values() if each.special]
        self._special = re.compile("|".join(map(re.escape, special)))
        if 2 * (least := len(self._tokens(_ASKED, None))) > budget:
            raise RejoinderError(f"The chat template alone takes {least} tokens. Raise agent.prompt_tokens.")

    def _render(self, messages: list[Entry], tools: Any) -> str:
        """Use the messages as they are, or in a plainer form if the template refuses them or leaves some out."""
        plain = [_in_words(each) for each in messages]
        system = messages[:1] if messages and messages[0]["role"] == "system" else []
        needed = [each["content"].strip() for each in messages if each["role"] == "system"]
        needed += [call["function"]["name"] for each in messages for call in each.get("tool_calls", ())]
        for form in (messages, system + _alternating(plain[len(system) :]), _alternating(plain)):
            try:
                text = self.tokenizer.apply_chat_template(form, tools=tools, tokenize=False, add_generation_prompt=True)
            except (TemplateError, TypeError, ValueError, IndexError) as error:
                cause = str(error)
                continue
            if all(each in text for each in needed):
                return text
            cause = "it leaves out a system message or a tool call"
        raise RejoinderError(f"The model's chat template cannot render a conversation: {cause}")

    def _text(self, messages: Sequence[Entry], tools: Any) -> str:
        whole = [m | {"tool_calls": [*map(_parsed, m["tool_calls"])]} if "tool_calls" in m else m for m in messages]
        text = json.dumps([whole, tools], ensure_ascii=False, default=str)
        return self._render(*json.loads(self._special.sub(lambda m: m[0][0] + _BREAK + m[0][1:], text)))

    def _encode(self, text: str) -> Tokens:
        return tuple(chain(*self.tokenizer(text.split(_BREAK), add_special_tokens=False).input_ids))

    def _tokens(self, messages: Sequence[Entry], tools: Any) -> Tokens:
        return self._encode(self._text(messages, tools))

    def reply(self, message: Entry) -> Tokens:
        """Return the tokens with which the model would write an assistant's message, and its tool calls."""
        if "tool_calls" not in message:
            return self.vocabulary.encode([message["content"]])[0]
        results = [{"role": "tool", "content": "?", "tool_call_id": _PROBE_ID}]
        own = message | {"tool_calls": [call | {"id": _PROBE_ID} for call in message["tool_calls"]]}
        text, plain = (
            self._text([*_ASKED, *m], None)
            for m in ([own, *results], [{"role": "assistant", "content": "\ue001"}, *_ASKED])
        )
        written = text[len(commonprefix([text, plain])) :]
        return (*self._encode(written.partition(self.tokenizer.decode(self.vocabulary.end))[0]), self.vocabulary.end)

    def writes_calls(self) -> bool:
        """Return whether the template shows tools, and writes a call in a form that can be read back."""
        call = {"type": "function", "function": {"name": "probe", "arguments": '{"size": 1}'}}
        tool = {"type": "function", "function": {"name": "probe", "description": "?", "parameters": _NO_PARAMETERS}}
        message: Entry = {"role": "assistant", "content": "", "tool_calls": [call]}
        read = calling_message(self.vocabulary.decode([self.reply(message)])[0], 0)
        return "probe" in self._text(_ASKED, [tool]) and bool(
            read and read["tool_calls"][0]["function"] == call["function"]
        )

    def prompt(self, messages: Sequence[Entry], tools: Any = None) -> Tokens:
        """Return the prompt for the assistant's next message. Over the budget, the oldest utterances go first."""
        first = int(bool(messages) and messages[0]["role"] == "system")
        starts = [at for at, each in enumerate(messages) if each["role"] == "user" or at == first][
            -(self.window + 1) // 2 :
        ]
        forms = [[*messages[:first], *messages[start:]] for start in starts or [first]]
        if len(tokens := self._tokens(forms[0], tools)) <= self.budget:
            return tokens
        kept = forms[
            bisect_left(forms, True, hi=len(forms) - 1, key=lambda form: len(self._tokens(form, tools)) <= self.budget)
        ]
        while (excess := len(tokens := self._tokens(kept, tools)) - self.budget) > 0:
            at = max(range(len(kept)), key=lambda at: len(kept[at]["content"]))
            if not (own := self.vocabulary.encode([kept[at]["content"]])[0][:-1]):
                kept, tools = kept[:-1], None  # Nothing is left but empty messages.
                continue
            if len(own) < _FEWEST_TOKENS and (tools or any("tool_calls" in each for each in kept)):
                kept, tools = [*kept[:first], *map(_in_words, kept[first:])], None  # As words, calls can be cut too.
                continue
            cut = min(excess, (len(own) + 1) // 2)  # A system message keeps its start, and any other its end.
            kept[at] = kept[at] | {"content": self.vocabulary.decode([own[:-cut] if at < first else own[cut:]])[0]}
        return tokens


def teach_tools(folder: Path) -> None:
    """Give the model in a gathered folder a template with tools, unless its own will serve."""
    if not (own := ChatInput(folder, sys.maxsize)).writes_calls():
        (file := folder / "chat_template.jinja").unlink(missing_ok=True)
        file.write_text(TOOLS_PREAMBLE + own.tokenizer.get_chat_template(), encoding="utf-8")
