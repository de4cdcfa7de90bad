"""Ctrl-C and SIGTERM: put off until training can be saved, and then raised."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from pytorch_lightning.utilities.exceptions import SIGTERMException


def stop(number: int, frame: Any = None) -> NoReturn:
    """Raise what the signal stands for."""
    raise KeyboardInterrupt if number == signal.SIGINT else SIGTERMException(128 + number)


def stopping_at_once() -> AbstractContextManager[None]:
    return _handled_by(stop)


class Signals:
    """Notes a signal for the training loop to act on. A second Ctrl-C does not wait for it."""

    def __init__(self) -> None:
        self.received = 0

    def deferred(self) -> AbstractContextManager[None]:
        return _handled_by(self._note)

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:
            stop(number)
        self.received = number


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)
