"""An OpenAI-compatible chat endpoint, through the `openai` client."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rejoinder.data.records import Entry
from rejoinder.errors import RejoinderError
from rejoinder.settings import Settings

_REASONING = re.compile(r"^.*</think>|<think>.*$", re.DOTALL)


def without_reasoning(text: str) -> str:
    """A template may open `<think>` in the prompt, and a reply may be cut off before it is closed."""
    return _REASONING.sub("", text).strip()


class EndpointSettings(Settings):
    url: str | None = Field(None, pattern=r"^https?://[^@?]+$")
    """The base address of an OpenAI-compatible API, such as http://localhost:8000/v1. It may hold no key."""
    model: str | None = None
    """The model's name there."""
    key_variable: str = Field("REJOINDER_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds its key, on every node."""
    max_tokens: PositiveInt = 1024
    """The longest answer, with any reasoning."""
    concurrency: PositiveInt = 8
    """The most requests that one actor has open."""
    retries: NonNegativeInt = 20
    """Further tries of a request that finds the server busy or down. They are up to eight seconds apart."""

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("url and model go together")
        return self


class Unanswered(RejoinderError):
    """The server works, but has no answer to this one request."""


class Endpoint:
    def __init__(self, settings: EndpointSettings) -> None:
        """It is never sent the key or the account that is set for OpenAI's own service, unless the settings name it."""
        import openai

        self.settings, self.url, self._key = settings, settings.url, os.environ.get(settings.key_variable)
        unsent: Any = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key or "none", max_retries=settings.retries, default_headers=unsent
        )

    def _hidden(self, text: object) -> str:
        return str(text).replace(self._key, "…") if self._key else str(text)

    def _answer(self, messages: Any, options: dict[str, Any]) -> str | Unanswered:
        import openai

        options = {"model": self.settings.model, "max_tokens": self.settings.max_tokens} | options
        try:
            choice = self._client.chat.completions.create(messages=messages, **options).choices[0]
            content: Any = choice.message.content or ""
        except (openai.OpenAIError, AttributeError, LookupError, TypeError) as error:
            cause = f"{self.url} failed: {self._hidden(error)[:300]}"
            if isinstance(error, openai.BadRequestError):  # Such as a conversation that is too long.
                return Unanswered(cause)
            raise RejoinderError(cause) from None
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        if refusal := choice.message.refusal or (choice.finish_reason == "content_filter" and "its content filter"):
            return Unanswered(f"{self.url} refused to answer: {self._hidden(refusal)}")
        if not (text := without_reasoning(content)):
            cause = "it ran out of tokens first" if choice.finish_reason == "length" else "its message has no text"
            return Unanswered(f"{self.url} gave no answer: {cause}.")
        return text

    def attempts(self, conversations: Sequence[Sequence[Entry]], **options: Any) -> Iterator[str | Unanswered]:
        """Yield the next message of each, or why there is none. A server that stays down or refuses the key raises."""
        with ThreadPoolExecutor(self.settings.concurrency) as threads:
            yield from threads.map(lambda messages: self._answer(messages, options), conversations)

    def answers(self, conversations: Sequence[Sequence[Entry]], **options: Any) -> Iterator[str]:
        """Yield the next message of each. Any failure raises, and never passes for an answer."""
        for answer in self.attempts(conversations, **options):
            if isinstance(answer, Unanswered):
                raise answer
            yield answer
