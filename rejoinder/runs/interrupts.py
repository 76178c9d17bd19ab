"""Ctrl-C and SIGTERM, held back while a step or a save is half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """A request to stop that came when the state was whole, so that it can be saved."""

    def __init__(self, number: int) -> None:
        self.number = number


class Interrupts:
    """While entered, the first signal raises `Interrupted`. A second one stops at once, with no save."""

    def __enter__(self) -> "Interrupts":
        self._holding = False
        self._received: int | None = None
        main = threading.current_thread() is threading.main_thread()  # A Tune trial is not, and gets no signals.
        self._before = {
            number: signal.signal(number, self._receive) for number in (signal.SIGINT, signal.SIGTERM) if main
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self._received:
            raise KeyboardInterrupt
        self._received = number
        if not self._holding:
            raise Interrupted(number)

    @contextmanager
    def held(self) -> Iterator[None]:
        waiting, self._holding = self._received is None, True
        try:
            yield
        finally:
            self._holding = False
        if waiting and self._received:
            raise Interrupted(self._received)
