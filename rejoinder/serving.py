"""A query producer over HTTP. Requests that arrive while the model is busy are answered together."""

import asyncio
import ipaddress
import json
import logging
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from rejoinder.data.formats import from_messages
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError

if TYPE_CHECKING:
    from rejoinder import QueryProducer

_BATCH, _MOST_QUERIES = 64, 64

_log = logging.getLogger(__name__)


async def _asked(request: Request, limit: int) -> tuple[Turn, int]:
    body = bytearray()
    async for piece in request.stream():
        if len(body := body + piece) > limit:
            raise HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
    try:
        if not isinstance(fields := json.loads(body), dict) or not isinstance(fields.get("messages"), list):
            raise RejoinderError('The request must be a JSON object with a list of "messages".')
        if type(count := fields.get("top_k", 1)) is not int or not 1 <= count <= _MOST_QUERIES:
            raise RejoinderError(f'"top_k" must be a whole number from 1 to {_MOST_QUERIES}.')
        return from_messages(fields["messages"]).next_turn(), count
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not valid JSON: {error}") from None
    except RejoinderError as error:
        raise HTTPException(400, str(error)) from None


def make_app(producer: "QueryProducer", limit: int, hosts: list[str]) -> Starlette:
    waiting: asyncio.Queue[tuple[Turn, int, asyncio.Future[Any]]] = asyncio.Queue()

    def answer(turns: list[Turn], count: int) -> list[Any]:
        """Return each turn's queries, or its error. One turn that fails must not take its batch with it."""
        try:
            return producer.for_turns(turns, count)
        except Exception as error:
            if len(turns) > 1:
                return [found for turn in turns for found in answer([turn], count)]
            _log.warning("A query failed: %r", error)
            return [HTTPException(500, "The model failed on this conversation. The server's log has the cause.")]

    async def work() -> None:
        with ThreadPoolExecutor(1) as model_thread:
            while True:
                batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(min(waiting.qsize(), _BATCH - 1)))]
                for count in {count for _, count, _ in batch}:
                    turns, futures = zip(*((turn, future) for turn, own, future in batch if own == count), strict=True)
                    found = await asyncio.wrap_future(model_thread.submit(answer, list(turns), count))
                    for future, result in zip(futures, found, strict=True):
                        if not future.cancelled():
                            future.set_result(result)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        worker = asyncio.create_task(work())
        yield
        worker.cancel()

    async def query(request: Request) -> JSONResponse:
        waiting.put_nowait((*await _asked(request, limit), future := asyncio.get_running_loop().create_future()))
        if isinstance(found := await future, Exception):
            raise found
        return JSONResponse({"queries": found})

    def refusal(_: Request, error: Any) -> JSONResponse:
        return JSONResponse({"error": error.detail.encode(errors="replace").decode()}, error.status_code)

    routes = [Route("/query", query, methods=["POST"]), Route("/health", lambda _: JSONResponse({"ok": True}))]
    middleware = [Middleware(TrustedHostMiddleware, allowed_hosts=hosts)]
    return Starlette(
        routes=routes, middleware=middleware, exception_handlers={HTTPException: refusal}, lifespan=lifespan
    )


def serve(model: str, host: str, port: int, limit: int, precision: str) -> None:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        (listener := socket.socket(family, kind, protocol)).setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise RejoinderError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    from rejoinder import QueryProducer

    with listener:
        (producer := QueryProducer.load(model, precision)).query([{"role": "user", "content": "Warm up."}])
        # On loopback, other host names are refused, or a web page could reach the server by rebinding its own name.
        hosts = ["localhost", host, "[::1]"] if ipaddress.ip_address(address[0]).is_loopback else ["*"]
        listener.listen()
        _log.info("Serving POST http://%s:%d/query", host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(make_app(producer, limit, hosts), log_level="warning")).run([listener])
