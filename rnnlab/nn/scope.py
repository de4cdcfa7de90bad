"""What a call tells the layers inside it, past containers that know nothing of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Scope(threading.local):
    tape: Any = None
    """The `Tape` that collects log-probabilities and penalties."""
    draws: Any = None
    """Inside a step: the `Draws` of the sequence."""
    batch_first: bool = False
    """Inside a container: the layout of the sequences that its layers get."""
    stream: Any = None
    """Inside a `Stateful`: its `StreamCall`, which says where gradients stop."""


scope = _Scope()


@contextmanager
def scoped(**values: Any) -> Iterator[None]:
    before = {name: getattr(scope, name) for name in values}
    vars(scope).update(values)
    try:
        yield
    finally:
        vars(scope).update(before)
