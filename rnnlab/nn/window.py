"""The last steps of a stream, through which gradients still flow.

Autograd cannot cut a graph once it is built. So each call is a `Chunk` with a graph of its own,
from detached inputs, which can be dropped. What the caller gets is one `_Link` node for the chunk,
whose backward runs the chunk's graph. Links are chained through the state, and now and then the
chain is laid anew from the oldest live chunk, so that it stays as short as the window.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec

from rnnlab.nn.feedback import Feedback, leaves_of

CANNOT_REPLAY = (
    "The window starts inside an earlier chunk, which cannot be run again: {}. "
    "Make `rho` a multiple of the chunks' length."
)
TOO_OLD = (
    "A gradient reached an output that is no longer in the stream's window: it is more than `rho` "
    "steps old, or the weights have changed since. Take the loss on later outputs, or raise `rho`."
)


class _TooOld(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor) -> Tensor:
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        if grad.any():
            raise RuntimeError(TOO_OLD)


def too_old(output: Tensor) -> Tensor:
    """`output`, made to refuse any gradient but zero."""
    return _TooOld.apply(output.detach().requires_grad_()) if output.is_floating_point() else output


class BackwardLog:
    """What a window's links share: whether a backward pass has run, and with which weights."""

    def __init__(self) -> None:
        self.ran = False
        self.paused = False
        """While set, the links pass no gradient on."""
        self.since = torch.autograd._get_sequence_nr()
        self._values: dict[int, tuple[Tensor, int, Tensor]] = {}

    def owns(self, node: Any) -> bool:
        return getattr(node, "log", None) is self

    def note(self, weights: Iterable[Tensor]) -> None:
        self.ran = True
        for weight in weights:
            if id(weight) not in self._values:
                self._values[id(weight)] = weight, weight._version, weight.detach().clone()

    def saw_change(self) -> bool:
        """An update through `.data` shows only in the values, which on a GPU are a wait away."""
        values, self._values = self._values, {}
        if any(weight._version != version for weight, version, _ in values.values()):
            return True
        return not all(torch.equal(weight, before) for weight, _, before in values.values())


class Chunk:
    """One call, and its own graph.

    `run(inputs, cut)` gives the results, with no gradient for the first `cut` steps. Both `inputs`
    and results open with the tensors of the state, of which `inputs` has `states`.
    """

    def __init__(
        self,
        run: Callable[[list[Tensor], int], list[Tensor]],
        inputs: Sequence[Tensor],
        states: int,
        cut: int,
        log: BackwardLog,
    ) -> None:
        self.run: Any = run
        self.log = log
        self.inputs = [_own_leaf(tensor, is_state=i < states) for i, tensor in enumerate(inputs)]
        self.feedback = [Feedback.of(tensor, log.owns, log.since) for tensor in inputs]
        self.cut = cut
        self.results: list[Tensor]
        self._leaves: list[Tensor]
        self._build()
        own = set(map(id, self.inputs))
        self.weights = [leaf for leaf in self._leaves if id(leaf) not in own]
        self.versions = [weight._version for weight in self.weights]
        self.state_grads: list[Tensor | None] = [None] * states

    @property
    def is_live(self) -> bool:
        return self.run is not None

    def weights_changed(self) -> bool:
        return self.versions != [weight._version for weight in self.weights]

    def expire(self) -> None:
        self.run = None
        self.inputs, self.results, self.weights, self._leaves = [], [], [], []
        self.feedback, self.state_grads = [], []

    def backward(self, grads: Sequence[Tensor | None]) -> list[Tensor | None] | None:
        """The gradients of the link's sources, or None if there are none."""
        seeds = {i: grad for i, grad in enumerate(grads) if grad is not None}
        if not self.is_live or self.weights_changed():
            if any(grad.any() for grad in seeds.values()):
                raise RuntimeError(TOO_OLD)
            return None
        if seeds and self.cut != self._built_cut:
            self._replay()
        seeds = {i: grad for i, grad in seeds.items() if self.results[i].requires_grad}
        if not seeds:
            return None
        outputs = [self.results[i] for i in seeds]
        with _without_hooks(self.weights):
            found = torch.autograd.grad(
                outputs, self._leaves, list(seeds.values()), retain_graph=True, allow_unused=True
            )
        by_leaf = dict(zip(map(id, self._leaves), found, strict=True))
        of_inputs = [by_leaf.get(id(tensor)) for tensor in self.inputs]
        of_weights = [by_leaf.get(id(weight)) for weight in self.weights]
        for i, (total, grad) in enumerate(zip(self.state_grads, of_inputs, strict=False)):
            if grad is not None:
                self.state_grads[i] = grad.clone() if total is None else total + grad
        pairs = zip(self.weights, of_weights, strict=True)
        self.log.note(weight for weight, grad in pairs if grad is not None and not grad.is_sparse)
        passed = map(self._passed_back, self.feedback, of_inputs, strict=True)
        return [*chain.from_iterable(passed), *of_weights]

    def _passed_back(self, feedback: Feedback | None, grad: Tensor | None) -> list[Tensor | None]:
        """An input's gradient goes to the calls that it came from, if they are in the window."""
        if feedback is None:
            return [grad]
        wanted = [_chunk_of(edge).is_live for edge in feedback.results]
        wanted += [True] * len(feedback.leaves)
        self.log.paused = True
        try:
            with _without_hooks(feedback.leaves):
                grads = feedback.gradients(grad if any(wanted) else None)
        finally:
            self.log.paused = False
        return [each if keep else None for each, keep in zip(grads, wanted, strict=True)]

    def _build(self) -> None:
        self.results = self.run(self.inputs, self.cut)
        self._leaves = leaves_of(self.results)
        self._result_versions = [result._version for result in self.results]
        self._built_cut = self.cut

    def _replay(self) -> None:
        """The window has come to start inside this chunk, so its graph is built again."""
        before, versions = self.results, self._result_versions
        with torch.enable_grad():
            self._build()
        for old, new, version in zip(before, self.results, versions, strict=True):
            # The parts of a cut sequence may run on other back ends, which round differently.
            margin = torch.finfo(old.dtype).eps ** (1 / 3) if old.is_floating_point() else 0
            difference = (new.double() - old.double()).norm()
            if old._version == version and difference > margin * old.double().norm():
                self.expire()
                raise RuntimeError(CANNOT_REPLAY.format("its input or the model has changed"))


def _own_leaf(tensor: Tensor, is_state: bool) -> Tensor:
    leaf = tensor.clone() if tensor.is_inference() else tensor.detach()
    return leaf.requires_grad_(tensor.is_floating_point() if is_state else tensor.requires_grad)


def _chunk_of(edge: Any) -> Chunk:
    return edge.node.chunk


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunk: Chunk, *sources: Tensor | None) -> tuple[Tensor, ...]:
        ctx.chunk, ctx.log, ctx.count = chunk, chunk.log, len(sources)
        ctx.set_materialize_grads(False)
        results = [result.detach() for result in chunk.results]
        pairs = zip(results, chunk.results, strict=True)
        ctx.mark_non_differentiable(*(outer for outer, inner in pairs if not inner.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A Stateful has no second derivative; pass the state by hand")
        found = None if ctx.log.paused else ctx.chunk.backward(grads)
        return None, *(found or [None] * ctx.count)


@dataclass
class Entry:
    """A chunk in the window, with the tensors by which the caller's graph knows it."""

    chunk: Chunk
    steps: range
    inputs: list[Tensor]
    structures: tuple[TreeSpec, TreeSpec]
    """Of `(state, inputs)` and of `(state, output, terms)`."""
    results: Sequence[Tensor] = ()

    def unflattened(self) -> tuple[Any, Any, Any]:
        return self.structures[1].unflatten(self.results)


class Window:
    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self.log = BackwardLog()
        self._by_chunk: dict[Chunk, Entry] = {}
        self._dead_links = 0

    def add(self, entry: Entry, rho: int | None) -> None:
        self.slide(entry.steps.stop, rho)
        # A dead link may lead to a part of the caller's graph that a backward pass has freed.
        if self._dead_links and (self.log.ran or self._dead_links >= len(self.entries)):
            for each in self.entries:
                self._link(each)
            self._dead_links, self.log.ran = 0, False
        self._link(entry)
        self.entries.append(entry)
        self._by_chunk[entry.chunk] = entry

    def _link(self, entry: Entry) -> None:
        sources: list[Tensor | None] = []
        for tensor, feedback in zip(entry.inputs, entry.chunk.feedback, strict=True):
            for edge in feedback.results if feedback else ():
                origin = self._by_chunk.get(_chunk_of(edge))
                sources.append(origin.results[edge.output_nr] if origin else None)
            sources += feedback.leaves if feedback else [tensor]
        entry.results = _Link.apply(entry.chunk, *sources, *entry.chunk.weights)

    def slide(self, now: int, rho: int | None) -> None:
        """Drops whatever lies more than `rho` steps before step `now`."""
        while rho is not None and self.entries and self.entries[0].steps.stop <= now - rho:
            self._drop(self.entries.popleft())
            self._dead_links += 1
        if rho is not None and self.entries:
            oldest = self.entries[0]
            oldest.chunk.cut = max(oldest.chunk.cut, now - rho - oldest.steps.start)

    def weights_changed(self) -> bool:
        newest = self.entries[-1].chunk if self.entries else None
        return self.log.saw_change() or (newest is not None and newest.weights_changed())

    def expire(self, start: int = 0) -> None:
        """Drops the calls from step `start` on."""
        while self.entries and self.entries[-1].steps.start >= start:
            self._drop(self.entries.pop())

    def _drop(self, entry: Entry) -> None:
        del self._by_chunk[entry.chunk]
        entry.chunk.expire()


@contextmanager
def _without_hooks(weights: Sequence[Tensor]) -> Iterator[None]:
    """A weight's hooks run when its total gradient arrives, and must not run for each chunk too."""
    hooked = [(hooks, dict(hooks)) for weight in weights if (hooks := weight._backward_hooks)]
    for hooks, _ in hooked:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, contents in hooked:
            hooks.update(contents)
