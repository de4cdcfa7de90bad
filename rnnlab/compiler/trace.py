"""Traces one step of a recurrence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_structure

from rnnlab.compiler.eager import Step
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import Trace
from rnnlab.compiler.operations import is_random
from rnnlab.compiler.record import Recorder, own_autograd
from rnnlab.compiler.target import Target, autocast_dtype
from rnnlab.compiler.trees import Form, flatten, unflatten
from rnnlab.compiler.watch import Watch, describe, without_side_effects


class Repeat(NamedTuple):
    """Runs a call again on another sequence and the tensors of another state."""

    run: Callable[[Tensor, list[Any]], Any]
    takes_zeros: bool = False
    """Whether None may stand for a state of zeros."""


@dataclass
class Call:
    """A step function, the module that it reads, and its arguments as flat lists of tensors."""

    step: Step | None
    """Only tracing needs it."""
    sequences: list[Tensor]
    states: list[Tensor]
    constants: list[Tensor]
    forms: tuple[Form, ...]
    watch: Watch
    target: Target

    @classmethod
    def of(cls, step: Step, watch: Watch, target: Target, arguments: tuple[Any, ...]) -> "Call":
        leaves, forms = zip(*map(flatten, arguments), strict=True)
        batch = leaves[0][0].shape[1]
        for leaf in leaves[1] + leaves[2]:
            if not isinstance(leaf, Tensor) or leaf.shape[:1] != (batch,):
                raise CompileError("its state holds something other than batch-first tensors")
        if not batch:
            raise CompileError("the batch is empty")
        return cls(step, leaves[0], leaves[1], leaves[2], forms, watch, target)

    def __post_init__(self) -> None:
        for group in (self.sequences, self.states, self.constants) if self.target.narrow else ():
            group[:] = (t.float() if t.dtype == self.target.narrow else t for t in group)

    def repeated_by(self, run: Callable[["Call"], Any]) -> Repeat:
        """`run` on this call with another sequence and state. It holds none of this one's."""
        forms, watch, target = self.forms, self.watch, self.target
        return Repeat(lambda x, states: run(Call(None, [x], states, [], forms, watch, target)))

    @property
    def batch(self) -> int:
        return self.sequences[0].shape[1]

    @property
    def arguments(self) -> list[Tensor]:
        return [*self.sequences, *self.states, *self.constants]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.sequences, *self.states, *self.constants, *self.watch.tensors]

    def key(self) -> tuple[Any, ...]:
        """All that a trace depends on, but for the batch size and the watch's own key."""
        steps = [(shape[2:], *rest) for shape, *rest in map(describe, self.sequences)]
        states = [(shape[1:], *kind) for shape, *kind, _ in map(describe, self.states)]
        constants = [(shape[1:], *rest) for shape, *rest in map(describe, self.constants)]
        modes = torch.is_grad_enabled(), torch.get_default_dtype()
        return self.forms, self.target, modes, *steps, *states, *constants


def trace_step(call: Call, batch: int) -> Trace:
    """Runs the step once, on `batch` rows taken from the call, and leaves no mark of having run."""
    with own_autograd(torch.is_grad_enabled()):
        recorder = Recorder()
        try:
            with without_side_effects(call.watch.root, call.target.device):
                return _record_step(call, batch, recorder)
        except CompileError:
            raise
        except Exception as error:
            raise recorder.refusal or CompileError(f"tracing a step failed: {error}") from error


def _record_step(call: Call, batch: int, recorder: Recorder) -> Trace:
    def example(tensor: Tensor, requires_grad: bool) -> Tensor:
        rows = torch.arange(batch, device=tensor.device) % call.batch
        return tensor.detach()[rows].contiguous().requires_grad_(requires_grad)

    groups = (
        [example(sequence[0], sequence.requires_grad) for sequence in call.sequences],
        [example(state, state.is_floating_point()) for state in call.states],
        [example(constant, constant.requires_grad) for constant in call.constants],
    )
    inputs = [
        recorder.add_input(tensor, position=position, requires_grad=tensor.requires_grad)
        for position, tensor in enumerate([*groups[0], *groups[1], *groups[2], *call.watch.tensors])
    ]
    with _EscapeGuard(recorder, call.target), recorder:
        assert call.step is not None
        output, state = call.step(*map(unflatten, call.forms, groups, strict=True))
    if recorder.refusal:
        raise recorder.refusal

    outputs, output_form = flatten(output)
    if not all(isinstance(leaf, Tensor) for leaf in outputs):
        raise CompileError("its output holds something other than tensors")
    after = _next_states(state, call.forms[1], groups[1])
    _refuse_custom_gradients([*outputs, *after])
    graph = recorder.graph
    graph.output(tuple([recorder.node_of(leaf) for leaf in part] for part in (outputs, after)))
    # An unused random draw stays, because it moves the generator on.
    graph.eliminate_dead_code(lambda node: node.op != "call_function" or is_random(node.target))
    count = len(call.sequences)
    arguments, states = inputs[: len(call.arguments)], inputs[count : count + len(after)]
    return Trace(graph, batch, call.target, arguments, inputs[:count], states, output_form)


def _next_states(state: Any, form: Form, before: Sequence[Tensor]) -> list[Tensor]:
    try:
        after = tree_structure(unflatten(form, before)).flatten_up_to(state)
    except ValueError:
        raise CompileError("a step changes the structure of its state") from None
    for old, new in zip(before, after, strict=True):
        if not isinstance(new, Tensor) or (old.shape, old.dtype) != (new.shape, new.dtype):
            raise CompileError("a step changes the shape or dtype of its state")
    return after


def _refuse_custom_gradients(results: Sequence[Tensor]) -> None:
    """The trace shows only the forward half of an `autograd.Function`."""
    pending = [result.grad_fn for result in results]
    seen = set()
    while pending:
        function = pending.pop()
        if isinstance(function, BackwardCFunction):
            name = type(function).__name__.removesuffix("Backward")
            raise CompileError(f"{name} is an autograd.Function with a backward of its own")
        if function is not None and function not in seen:
            seen.add(function)
            pending += [source for source, _ in function.next_functions]


class _EscapeGuard(TorchFunctionMode):
    """Catches the ways of using a tensor that reach no ATen operation."""

    NAMES = frozenset(
        {"numpy", "tolist", "__array__", "__dlpack__", "__repr__", "__format__", "data_ptr"}
        | {"register_hook", "retain_grad", "backward", "grad", "__set__", "requires_grad_"}
        | {"item", "__float__", "__int__", "__index__"}
    )

    CONSTRUCTORS = "tensor", "as_tensor", "asarray", "new_tensor"

    def __init__(self, recorder: Recorder, target: Target) -> None:
        super().__init__()
        self.recorder, self.kind = recorder, target.device.type
        self.autocast = autocast_dtype(self.kind)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in self.NAMES:
            self.recorder.refuse(f"it uses {name.strip('_')}, which must run at every step")
        if self.autocast and autocast_dtype(self.kind) != self.autocast:
            self.recorder.refuse("it switches autocast")
        lists = [arg for arg in args if isinstance(arg, list | tuple)]
        if name in self.CONSTRUCTORS and any(isinstance(v, Tensor) for v in tree_leaves(lists)):
            self.recorder.refuse(f"{name} copies the values of tensors into a constant")
        return func(*args, **(kwargs or {}))
