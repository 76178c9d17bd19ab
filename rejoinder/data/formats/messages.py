"""One message of a log, in whatever shape an API or a library wrote it, as OpenAI's API would write it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rejoinder.data.formats.fields import extra, items, named, plain_name, text, unpacked
from rejoinder.data.records import Entry
from rejoinder.data.settings import Columns, ReadSettings

_USUAL = Columns()
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_call_output"), "tool"),
    **dict.fromkeys(("assistant", "ai", "chatbot", "function_call"), "assistant"),
    "user": "user",
}
_OWN_FIELDS = ("query", "weight", "tool_calls", "function_call")
_NOT_SPOKEN = re.compile("image|audio|video|file|document|reasoning|thinking")
_INLINE_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_INLINE_RESULT = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


def _role(value: Any, name: str, how: ReadSettings) -> str:
    role = text(value.get("role") if isinstance(value, dict) else value, f'"role" of {name}').lower()
    for ours, theirs in (("assistant", how.assistant_roles), ("user", how.user_roles)):
        if role in map(str.lower, theirs):
            return ours
    if role not in _ROLES:
        raise ValueError(f"{name} has the role {role!r}. Add it to data.user_roles or data.assistant_roles")
    return _ROLES[role]


def _call(given: dict[str, Any]) -> Entry:
    function = given.get("function", given)
    arguments: Any = next((function[key] for key in ("arguments", "input", "args") if key in function), {})
    call = {"name": text(function.get("name"), "a tool call's name"), "arguments": arguments}
    number = given.get("call_id", given.get("id"))
    return {**({} if number is None else {"id": number}), "type": "function", "function": call}


def _result(content: Any, call: Any = None) -> Entry:
    parts = [content] if isinstance(content, str) else content or []
    if isinstance(parts, list) and all(isinstance(p, str) or (isinstance(p, dict) and "text" in p) for p in parts):
        said = _joined([part if isinstance(part, str) else part["text"] for part in parts], "a tool's result")
    else:
        said = json.dumps(content, default=str, ensure_ascii=False)
    return {"role": "tool", "content": said, **({} if call is None else {"tool_call_id": call})}


def _joined(parts: list[Any], name: str) -> str:
    whole = ""
    for part in parts:
        text(part, name)
        whole += "\n" * bool(whole[-1:].strip() and part[:1].strip()) + part
    return text(whole, name)


def take_inline_calls(said: str) -> tuple[str, list[Entry]]:
    """Split a message that ends in `<tool_call>` markup into its words and its calls."""
    if said.endswith("</tool_call>"):
        with suppress(ValueError, AttributeError, TypeError, RecursionError):
            calls = [_call(json.loads(each)) for each in _INLINE_CALL.findall(said)]
            return _INLINE_CALL.sub("", said).strip(), calls
    return said, []


def _pieces(role: str, content: Any, calls: list[Entry], name: str) -> Iterator[Entry]:
    """A tool's result among the parts ends one message and begins another. Images and reasoning are left out."""
    said: list[Any] = []
    results = 0

    def spoken() -> Iterator[Entry]:
        words, inline = _joined(said, f'"content" of {name}'), list[Entry]()
        if role == "assistant":
            words, inline = take_inline_calls(words)
        elif words.startswith("<tool_response>") and not _INLINE_RESULT.sub("", words).strip():
            yield from (_result(each) for each in _INLINE_RESULT.findall(words))
            return
        yield {"role": role, "content": words} | ({"tool_calls": calls + inline} if calls or inline else {})

    for part in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(part, dict):
            said.append(part)
        elif (kind := str(part.get("type", "text")).lower()).endswith("tool_use") or "functionCall" in part:
            calls.append(_call(part.get("functionCall", part)))
        elif kind.endswith("tool_result") or "functionResponse" in part:
            yield from spoken() if calls else ()
            said, calls, results = [] if calls else said, [], results + 1
            yield _result(part.get("functionResponse", part.get("content")), part.get("tool_use_id"))
        elif not (_NOT_SPOKEN.search(kind) or part.get("thought") or part.keys() & {"inlineData", "fileData"}):
            found = [value for key, value in part.items() if key.lower() in ("text", "value", "content", "refusal")]
            if not found:
                raise ValueError(f'a part of {name} has the type {kind!r} and no "text"')
            said.append(found[0].get("value") if isinstance(found[0], dict) else found[0])
    if said or calls or not results:
        yield from spoken()


def read_message(message: dict[str, Any], name: str, how: ReadSettings) -> list[Entry]:
    """Return one entry, or several if the message holds tool results. The last has the message's other fields."""
    if message.keys() == {"type", "data"} and isinstance(message["data"], dict):  # LangChain's `messages_to_dict`.
        message = message["data"] | {"type": message["type"]}
    names = named(tuple(message), _USUAL) | named(tuple(message), how.columns)  # One run may read two layouts.
    if "role" not in names:
        raise ValueError(f"{name} does not say who speaks. Its fields are {', '.join(message)}. See data.columns.role")
    keys = {meaning: names[meaning][0] for meaning in ("role", "content") if meaning in names}
    own = {
        plain_name(k) if plain_name(k) in _OWN_FIELDS else k: v for k, v in message.items() if k not in keys.values()
    }
    role, content = _role(message[keys["role"]], name, how), message.get(keys.get("content", ""))
    calls = items(unpacked(own.pop("tool_calls", None)) or [], '"tool_calls"')
    calls += items([call] if (call := own.pop("function_call", None)) else [], '"function_call"')
    if str(message[keys["role"]]).lower() == "function_call":
        calls, content, own = [json.loads(content) if content else own], None, own if content else {}
    if role == "tool":
        found = [_result(own.pop("output", None) if content is None else content, own.pop("call_id", None))]
    elif "content" not in keys and not calls:
        raise ValueError(
            f'"content" of {name} is missing. Its fields are {", ".join(message)}. See data.columns.content'
        )
    else:
        found = list(_pieces(role, content, [_call(each) for each in calls], name))
    found[-1] |= extra(own, ("role", "content")) or {}
    return found
