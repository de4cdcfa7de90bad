"""Lets a tool watch nodes run. Nothing is kept on a module, where the compiler would see it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

Observer = Callable[[Any, str, Mapping[str, Any]], AbstractContextManager[None]]
"""Takes a graph, a node's key and the values by name, and gives the context that the node runs in.

When that context ends, the values include the node's results.
"""


def _ignore(graph: Any, key: str, values: Mapping[str, Any]) -> AbstractContextManager[None]:
    return nullcontext()


_observer: ContextVar[Observer] = ContextVar("node_observer", default=_ignore)


def current_observer() -> Observer:
    # Reading a context variable would break `torch.compile`'s graph.
    return _ignore if torch.compiler.is_dynamo_compiling() else _observer.get()


@contextmanager
def observe_nodes(observer: Observer) -> Iterator[None]:
    """Shows `observer` every node that this thread evaluates. Earlier observers still see them."""
    earlier = _observer.get()

    @contextmanager
    def both(graph: Any, key: str, values: Mapping[str, Any]) -> Iterator[None]:
        with earlier(graph, key, values), observer(graph, key, values):
            yield

    token = _observer.set(both)
    try:
        yield
    finally:
        _observer.reset(token)
