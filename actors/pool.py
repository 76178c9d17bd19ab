"""Pools of workers. A chunk goes to whichever actor is free, and to another if that one dies or hangs."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rejoinder.actors.faults import StateLost, fate
from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Worker
from rejoinder.errors import RejoinderError

T = TypeVar("T")

_ATTEMPTS = 5
_SECONDS_BETWEEN_NOTICES = 45
_log = logging.getLogger(__name__)


class Pool:
    """One worker in this process. This is `--local`, and how a trained model is used."""

    size = 1

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def submit(self, function: Any, *arguments: Any, weights: Snapshot | None = None) -> Future[Any]:
        """Call a function or a part in a worker. An argument that is a future stands for its result."""
        future: Future[Any] = Future()
        future.set_result(self.worker.call(function, weights or {}, *_results(arguments)))
        return future

    def run(self, function: Any, *arguments: Any, weights: Snapshot | None = None) -> Any:
        return self.submit(function, *arguments, weights=weights).result()

    def close(self) -> None:
        """End the actors, if there are any."""


def _results(arguments: Sequence[Any]) -> list[Any]:
    return [argument.result() if isinstance(argument, Future) else argument for argument in arguments]


def in_order(futures: Iterable[Future[T]], pool: Pool) -> Iterator[T]:
    """The results of calls that are submitted as they are drawn, with just enough in flight to keep a pool busy."""
    pending: deque[Future[T]] = deque()
    for future in futures:
        pending.append(future)
        while pending and (pending[0].done() or len(pending) > 2 * pool.size):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


class RayPool(Pool):
    """An actor for each of `options`, which are Ray's.

    Results come back to the driver, so a node that is lost takes none with it.
    """

    def __init__(self, kind: type[Worker], *arguments: Any, options: Sequence[dict[str, Any]], patience: float) -> None:
        self.kind, self.arguments = kind, arguments
        self.size, self.options, self.patience = len(options), options, patience
        self.actors: dict[int, Any] = {}
        self._free: queue.Queue[int | Exception] = queue.Queue()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(self.size, thread_name_prefix=kind.__name__)
        for slot in range(self.size):
            self._replace(slot)

    def submit(self, function: Any, *arguments: Any, weights: Snapshot | None = None) -> Future[Any]:
        return self._threads.submit(lambda: self._call([function, weights or {}, *_results(arguments)]))

    def _replace(self, slot: int) -> None:
        threading.Thread(target=self._start, args=(slot,), daemon=True).start()

    def _start(self, slot: int) -> None:
        """A slot takes chunks only once its actor is up, so none waits on a node that may never come back."""
        import ray

        for _ in range(_ATTEMPTS):
            with self._lock:
                if self._closed.is_set():
                    return
                if slot in self.actors:
                    ray.kill(self.actors[slot])
                actor = self.actors[slot] = ray.remote(self.kind).options(**self.options[slot]).remote(*self.arguments)
                ready = actor.ready.remote()
            try:
                self._get(ready, float("inf"))
            except ray.exceptions.RayError as error:
                failure: Exception = error
                if getattr(error, "actor_init_failed", False):
                    break
                failure = self._given_up("as they started", fate(error))
            except _Closed:
                return
            else:
                return self._free.put(slot)
        self._free.put(failure)

    def _given_up(self, when: str, cause: str) -> RejoinderError:
        return RejoinderError(
            f"{_ATTEMPTS} {self.kind.__name__} actors in a row died or hung {when}. The last one {cause}. For memory, "
            "lower resources.samplers or overlap.chunk_size. If the work is slow, raise resources.chunk_seconds."
        )

    def _get(self, reference: Any, seconds: float) -> Any:
        import ray

        while not self._closed.is_set():
            try:
                return ray.get(reference, timeout=min(seconds, 0.5))
            except ray.exceptions.GetTimeoutError:
                if (seconds := seconds - 0.5) <= 0:
                    raise
            except ray.exceptions.RayError:
                if not self._closed.is_set():
                    raise
        raise _Closed

    def _take(self) -> int:
        waited = 0
        while not self._closed.is_set():
            try:
                slot = self._free.get(timeout=1)
            except queue.Empty:
                if (waited := waited + 1) % _SECONDS_BETWEEN_NOTICES == 0:
                    _log.warning("Waiting for a %s to start, or for a node to run one on.", self.kind.__name__)
                continue
            if isinstance(slot, Exception):
                self._free.put(slot)
                raise slot
            return slot
        raise _Closed

    def _call(self, arguments: list[Any]) -> Any:
        from ray import exceptions

        for _ in range(_ATTEMPTS):
            slot = self._take()
            try:
                result = self._get(self.actors[slot].call.remote(*arguments), self.patience)
            except exceptions.RayTaskError as error:  # The work itself failed, and would fail again.
                self._free.put(slot)
                if isinstance(error.cause, exceptions.ObjectLostError):
                    raise StateLost("published weights were lost") from error
                raise error.cause if isinstance(error.cause, RejoinderError) else error from None
            except exceptions.RayError as error:
                cause = fate(error)
                _log.warning("A %s %s. Replacing it, and doing its chunk again.", self.kind.__name__, cause)
                self._replace(slot)
            else:
                self._free.put(slot)
                return result
        raise self._given_up("on the same chunk", cause)

    def close(self) -> None:
        import ray

        with self._lock:
            self._closed.set()
            for actor in self.actors.values():
                ray.kill(actor)
        self._threads.shutdown(cancel_futures=True)


class _Closed(Exception):
    """The pool was closed under a call."""
