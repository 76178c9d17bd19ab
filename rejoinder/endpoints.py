"""An OpenAI-compatible chat endpoint, through the `openai` client."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rejoinder.data.records import Entry
from rejoinder.errors import RejoinderError

RETRIES = 5
_REQUESTS_AT_ONCE = 4
_REASONING = re.compile(r"^.*</think>|<think>.*$", re.DOTALL)


def without_reasoning(text: str) -> str:
    """A template may open `<think>` in the prompt, and a reply may be cut off before it is closed."""
    return _REASONING.sub("", text).strip()


class Endpoint:
    def __init__(self, url: str, model: str) -> None:
        """It is sent $REJOINDER_API_KEY, and never the key or the account that is set for OpenAI's own service."""
        import openai

        key = os.environ.get("REJOINDER_API_KEY") or "none"
        unsent: Any = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self.url, self.model = url, model
        self._client = openai.OpenAI(base_url=url, api_key=key, max_retries=RETRIES, default_headers=unsent)

    def _answer(self, messages: Any, options: dict[str, Any]) -> str:
        import openai

        try:
            choice = self._client.chat.completions.create(model=self.model, messages=messages, **options).choices[0]
            content: Any = choice.message.content or ""
        except (openai.OpenAIError, AttributeError, LookupError, TypeError) as error:
            raise RejoinderError(f"{self.url} failed: {str(error).replace(self._client.api_key, '…')[:300]}") from None
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        if refusal := choice.message.refusal or (choice.finish_reason == "content_filter" and "its content filter"):
            raise RejoinderError(f"{self.url} refused to answer: {refusal}")
        if not (text := without_reasoning(content)):
            cause = "it ran out of tokens first" if choice.finish_reason == "length" else "its message has no text"
            raise RejoinderError(f"{self.url} gave no answer: {cause}.")
        return text

    def answers(self, conversations: Sequence[Sequence[Entry]], **options: Any) -> Iterator[str]:
        """Yield the next message of each. A failure raises, and never passes for an answer."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            yield from threads.map(lambda messages: self._answer(messages, options), conversations)
