"""Tool calls in a model's own words: reading them, and a template for a model that has no way to write them."""

import json
from contextlib import suppress
from typing import Any

from rejoinder.data.formats.messages import take_inline_calls
from rejoinder.data.records import Entry

UNREADABLE = "unreadable"
"""The name of a call that is not valid JSON."""

TOOLS_PREAMBLE = r"""{%- set whole = namespace(said=[], tools='') -%}
{%- for tool in tools or [] -%}
    {%- set whole.tools = whole.tools ~ '\n' ~ (tool.function or tool) | tojson -%}
{%- endfor -%}
{%- for m in messages -%}
    {%- set own = namespace(text=m.content or '', role=m.role) -%}
    {%- for call in m.tool_calls or [] -%}
        {%- set f = call.function or call -%}
        {%- set own.text = own.text ~ ('\n' if own.text else '') ~ '<tool_call>{"name": ' ~ f.name | tojson
            ~ ', "arguments": ' ~ (f.arguments if f.arguments is string else f.arguments | tojson) ~ '}</tool_call>' -%}
    {%- endfor -%}
    {%- if m.role == 'tool' -%}
        {%- set own.text, own.role = '<tool_response>' ~ own.text ~ '</tool_response>', 'user' -%}
        {%- if not loop.first and loop.previtem.role == 'tool' -%}
            {%- set own.text, whole.said = whole.said[-1].content ~ '\n' ~ own.text, whole.said[:-1] -%}
        {%- endif -%}
    {%- elif loop.first and whole.tools -%}
        {%- set own.text = own.text ~ '\n\nCall a tool as <tool_call>{"name": ..., "arguments": ...}</tool_call>.'
            ~ ' Tools:' ~ whole.tools -%}
    {%- endif -%}
    {%- set whole.said = whole.said + [{'role': own.role, 'content': own.text}] -%}
{%- endfor -%}
{%- set messages, tools = whole.said, none -%}
"""
"""Put before a chat template, it turns tools, calls and results into words, as vLLM's Hermes parser reads them."""


def _bare(text: str) -> list[Entry]:
    """Llama and Mistral write a call as a message that is nothing but JSON."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        found = json.loads(text)
        return [
            {
                "function": {
                    "name": str(each["name"]),
                    "arguments": each["arguments" if "arguments" in each else "parameters"],
                }
            }
            for each in (found if isinstance(found, list) else [found])
        ]
    return []


def calling_message(text: str, position: int) -> Entry | None:
    """Return the message that a model's output stands for, if it calls tools. `position` numbers the calls."""
    words, calls = take_inline_calls(text[: text.rfind("</tool_call>")] + "</tool_call>")
    if not calls and "<tool_call>" in text:
        words, _, rest = text.partition("<tool_call>")
        calls = [{"function": {"name": UNREADABLE, "arguments": {"text": rest.removesuffix("</tool_call>")}}}]
    elif not calls:
        words, calls = "", _bare(text)
    numbered = [_as_logged(call["function"], f"c{position:04}{at:04}") for at, call in enumerate(calls)]
    return {"role": "assistant", "content": words.strip(), "tool_calls": numbered} if calls else None


def _as_logged(function: dict[str, Any], number: str) -> Entry:
    """Mistral's template insists on an id of nine characters."""
    arguments = function["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": number, "type": "function", "function": {"name": function["name"], "arguments": text}}
