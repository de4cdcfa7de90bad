"""Repeats the same launches from CUDA graphs, with a bound on how many are ever captured."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import torch

# Any length is made of graphs of 1, 2, 4, ... steps. Launching this many hides the host's time.
LONGEST_GRAPH = 64


def on_device(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever its arguments lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Lane:
    """What belongs to one stream. Work on a stream runs in order, so it can share fixed memory."""

    def __init__(self, device: torch.device, replays: bool = True) -> None:
        self.device, self.replays = device, replays
        self.lock = threading.Lock()
        self._shared: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._stream: Any = None
        self._first_graph: Any = None

    def shared[Shared](self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """The object of that key, for as long as anyone holds it."""
        if (found := self._shared.get(key)) is None:
            found = self._shared[key] = make()
        return found

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A replay of launches that have run before, and that allocate nothing."""
        if self.device.type != "cuda":
            return launch
        self._stream = self._stream or torch.cuda.Stream(self.device)
        graph = torch.cuda.CUDAGraph()
        # cuBLAS takes a workspace for the stream from the first graph's pool, which must then last.
        pool = None if self._first_graph is None else self._first_graph.pool()
        # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
        with _no_collection(), torch.cuda.stream(self._stream):
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                launch()
            finally:
                graph.capture_end()
        if self._first_graph is None:
            self._first_graph = graph
        return graph.replay


_lanes: dict[tuple[torch.device, int], Lane] = {}


@contextmanager
def current_lane(device: torch.device) -> Iterator[Lane]:
    """Keeps other threads out of the lane. Inside a caller's own capture, the lane is a new one."""
    is_cuda = device.type == "cuda"
    if is_cuda and torch.cuda.is_current_stream_capturing():
        yield Lane(device, replays=False)
        return
    key = device, torch.cuda.current_stream(device).cuda_stream if is_cuda else 0
    lane = _lanes.get(key) or _lanes.setdefault(key, Lane(device))
    with lane.lock:
        yield lane


class Repeater:
    """Runs `step` any number of times."""

    def __init__(self, lane: Lane, step: Callable[[], None]) -> None:
        self._lane, self._step = lane, step
        self._graphs: dict[int, Callable[[], None]] = {}

    def __call__(self, count: int) -> None:
        while count:
            size = min(LONGEST_GRAPH, 1 << (count.bit_length() - 1))
            count -= size
            if size in self._graphs:
                self._graphs[size]()
                continue
            # Running first loads the kernels and the library's handles, which a capture cannot.
            (steps := _repeated(self._step, size))()
            if self._lane.replays:
                self._graphs[size] = self._lane.capture(steps)


def _repeated(step: Callable[[], None], count: int) -> Callable[[], None]:
    def steps() -> None:
        for _ in range(count):
            step()

    return steps


@contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying some other graph would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
