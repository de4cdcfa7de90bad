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
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec

_ACCUMULATE = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]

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
    """Whether a backward pass has run, and the values that its weights had then."""

    def __init__(self) -> None:
        self.ran = False
        self._values: dict[int, tuple[Tensor, Tensor]] = {}

    def note(self, weights: Iterable[Tensor]) -> None:
        self.ran = True
        for weight in weights:
            if id(weight) not in self._values:
                self._values[id(weight)] = weight, weight.detach().clone()

    def saw_change(self) -> bool:
        """An update through `.data` leaves no other trace."""
        values, self._values = self._values, {}
        return not all(torch.equal(weight, before) for weight, before in values.values())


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
        self.inputs = [
            tensor.detach().requires_grad_(
                tensor.is_floating_point() if i < states else tensor.requires_grad
            )
            for i, tensor in enumerate(inputs)
        ]
        self.cut = cut
        self.results: list[Tensor]
        self._leaves: list[Tensor]
        self._build()
        own = set(map(id, self.inputs))
        self.weights = [leaf for leaf in self._leaves if id(leaf) not in own]
        self.versions = [weight._version for weight in self.weights]
        self.state_grads: list[Tensor | None] = [None] * states
        self.passes_state_grad = True

    def weights_changed(self) -> bool:
        return self.versions != [weight._version for weight in self.weights]

    def expire(self) -> None:
        self.run = None
        self.inputs, self.results, self.weights, self._leaves, self.state_grads = [], [], [], [], []

    def backward(self, grads: Sequence[Tensor | None]) -> list[Tensor | None] | None:
        """The gradients of the inputs and then of the weights, or None if there are none."""
        seeds = {i: grad for i, grad in enumerate(grads) if grad is not None}
        if self.run is None or self.weights_changed():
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
        results = [by_leaf.get(id(tensor)) for tensor in (*self.inputs, *self.weights)]
        for i, (total, grad) in enumerate(zip(self.state_grads, results, strict=False)):
            if grad is not None:
                self.state_grads[i] = grad.clone() if total is None else total + grad
            results[i] = grad if self.passes_state_grad else None
        pairs = zip(self.weights, results[len(self.inputs) :], strict=True)
        self.log.note(weight for weight, grad in pairs if grad is not None and not grad.is_sparse)
        return results

    def _build(self) -> None:
        self.results = self.run(self.inputs, self.cut)
        self._leaves = _leaves(self.results)
        self._built_cut = self.cut

    def _replay(self) -> None:
        """The window has come to start inside this chunk, so its graph is built again."""
        before = self.results
        with torch.enable_grad():
            self._build()
        for old, new in zip(before, self.results, strict=True):
            # The margin is for rounding: the parts of a cut sequence may run on other back ends.
            if (new.double() - old.double()).norm() > 0.02 * old.double().norm():
                self.expire()
                raise RuntimeError(
                    "The window starts inside an earlier chunk, and running that chunk again gave "
                    "other results. Make `rho` a multiple of the chunks' length."
                )


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunk: Chunk, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.chunk, ctx.count = chunk, len(sources)
        ctx.set_materialize_grads(False)
        results = [result.detach() for result in chunk.results]
        pairs = zip(results, chunk.results, strict=True)
        ctx.mark_non_differentiable(*(outer for outer, inner in pairs if not inner.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A Stateful has no second derivative; pass the state by hand")
        return None, *(ctx.chunk.backward(grads) or [None] * ctx.count)


@dataclass
class Entry:
    """A chunk in the window, with the tensors by which the caller's graph knows it."""

    chunk: Chunk
    steps: range
    inputs: list[Tensor]
    follows: bool
    """Its state is the previous entry's, rather than one that the caller set."""
    structures: tuple[TreeSpec, TreeSpec]
    """Of `(state, inputs)` and of `(state, output, terms)`."""
    results: Sequence[Tensor] = ()

    def link(self, previous: "Entry | None") -> None:
        if self.follows:
            count = len(self.chunk.state_grads)
            state = [s.detach() for s in self.inputs[:count]]
            self.inputs[:count] = previous.results[:count] if previous else state
        self.results = _Link.apply(self.chunk, *self.inputs, *self.chunk.weights)

    def unflattened(self) -> tuple[Any, Any, Any]:
        return self.structures[1].unflatten(self.results)


class Window:
    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self.log = BackwardLog()
        self._dead_links = 0

    def add(self, entry: Entry, rho: int | None) -> None:
        self.slide(entry.steps.stop, rho)
        # A dead link may lead to a part of the caller's graph that a backward pass has freed.
        if self._dead_links and (self.log.ran or self._dead_links >= len(self.entries)):
            for previous, each in pairwise([None, *self.entries]):
                each.link(previous)  # type: ignore[union-attr]
            self._dead_links, self.log.ran = 0, False
        entry.link(self.entries[-1] if self.entries else None)
        self.entries.append(entry)

    def slide(self, now: int, rho: int | None) -> None:
        """Drops whatever lies more than `rho` steps before step `now`."""
        while rho is not None and self.entries and self.entries[0].steps.stop <= now - rho:
            self.entries.popleft().chunk.expire()
            self._dead_links += 1
            if self.entries and self.entries[0].follows:
                self.entries[0].chunk.passes_state_grad = False
        if rho is not None and self.entries:
            oldest = self.entries[0]
            oldest.chunk.cut = max(oldest.chunk.cut, now - rho - oldest.steps.start)

    def weights_changed(self) -> bool:
        return self.log.saw_change() or (
            bool(self.entries) and self.entries[-1].chunk.weights_changed()
        )

    def expire(self) -> None:
        while self.entries:
            self.entries.pop().chunk.expire()


def _leaves(results: Sequence[Tensor]) -> list[Tensor]:
    """Every tensor that a gradient of `results` can end in: parameters, and whatever else."""
    found = {id(result): result for result in results if result.is_leaf and result.requires_grad}
    pending: list[Any] = [result.grad_fn for result in results]
    seen = {None}
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if type(node) is _ACCUMULATE:
                found[id(node.variable)] = node.variable
    return list(found.values())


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
