"""Running the user's tools. Whatever goes wrong in a call becomes its result, for the model to read."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from pydantic import ValidationError, validate_call
from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from rejoinder.data.records import Entry
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.calls import UNREADABLE

Tool = Callable[..., Any]


def schema_of(tool: Tool) -> Entry:
    try:
        return get_json_schema(tool)
    except (DocstringParsingException, TypeHintParsingException) as error:
        advice = "Annotate each argument, and describe it under `Args:` in the docstring."
        raise RejoinderError(f"`{tool.__name__}` cannot be a tool: {error}\n{advice}") from None


class Lane:
    """The thread and the event loop of one episode, so that what its object opens can be used by its tools."""

    def __init__(self) -> None:
        self._work: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()  # A tool that hangs must not keep the process alive.

    def _serve(self) -> None:
        runner = asyncio.Runner()
        for function, future in iter(self._work.get, None):
            try:
                found = function()
                future.set_result(runner.run(found) if inspect.iscoroutine(found) else found)
            except BaseException as error:
                future.set_exception(error)
        runner.close()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        self._work.put((function, future := Future[Any]()))
        return future

    def close(self) -> None:
        self._work.put(None)


class Toolbox:
    """The tools of one episode."""

    def __init__(self, tools: Mapping[str, Tool], seconds: float) -> None:
        self.tools, self.seconds, self.lane = dict(tools), seconds, Lane()

    def _invoke(self, name: str, arguments: str) -> Any:
        if name not in self.tools:
            wrong = "The call is not valid JSON." if name == UNREADABLE else f"There is no tool `{name}`."
            raise LookupError(f"{wrong} The tools are: {', '.join(self.tools)}.")
        if not isinstance(given := json.loads(arguments), dict):
            raise TypeError("The arguments must be a JSON object.")
        return validate_call(config={"arbitrary_types_allowed": True})(self.tools[name])(**given)

    def answer(self, call: Entry) -> tuple[Entry, str | None]:
        """Return a call's result as a message, and the kind of its fault if it had one."""
        function, fault = call["function"], None
        future = self.lane.submit(lambda: self._invoke(function["name"], function["arguments"]))
        try:
            error = future.exception(self.seconds)
        except TimeoutError:
            self.lane.close()
            self.lane, result, fault = Lane(), {"error": f"No result within {self.seconds:g} seconds."}, "tool_timeouts"
        else:
            if isinstance(error, ValidationError):
                causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
                result, fault = {"error": " ".join(causes)}, "bad_calls"
            elif error:
                known = function["name"] in self.tools and function["arguments"].startswith("{")
                result, fault = (
                    {"error": f"{type(error).__name__}: " * known + str(error)},
                    "tool_errors" if known else "bad_calls",
                )
            else:
                result = future.result()
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return {"role": "tool", "tool_call_id": call["id"], "name": function["name"], "content": text}, fault
