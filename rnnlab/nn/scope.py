"""What a call tells the layers inside it, past containers that know nothing of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Scope(threading.local):
    def __init__(self) -> None:
        # Not class attributes: `torch.compile` may read those and miss the values.
        self.tape: Any = None
        """The `Tape` that collects log-probabilities and penalties."""
        self.draws: Any = None
        """Inside a step: the `Draws` of the sequence."""
        self.batch_first = False
        """Inside a container: the layout of the sequences that its layers get."""
        self.stream: Any = None
        """Inside a `Stateful`: its `StreamCall`, which says where gradients stop."""


scope = _Scope()


@contextmanager
def scoped(**values: Any) -> Iterator[None]:
    before = {name: getattr(scope, name) for name in values}
    for name, value in values.items():
        setattr(scope, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(scope, name, value)
