"""Keeps plans, and finds the right one for each call of a layer."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count
from typing import Any

from torch import nn

from rnnlab.compiler.eager import Step
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import Trace, same_program
from rnnlab.compiler.plan import Plan
from rnnlab.compiler.record import own_autograd
from rnnlab.compiler.rewrite import expose_products, merge_products, split_products
from rnnlab.compiler.single_step import StepKernel, Stepper
from rnnlab.compiler.target import Target, idle_autocast
from rnnlab.compiler.trace import Call, trace_step
from rnnlab.compiler.watch import Watch

MAX_PLANS = 512

# A plan takes the weights as inputs, so equal layers share it, as do the trials of a sweep.
_shared_plans: OrderedDict[Any, Any] = OrderedDict()


class Planner:
    """A step is traced at every batch size that it meets, so code that reads the size stays right.

    Kernels come from a trace at a small batch size that no width shares. Any other size whose trace
    is the same program uses those.
    """

    def __init__(self) -> None:
        # Step kernels are bound to weights, and a GPU's plans hold memory that must end with them.
        self._own: OrderedDict[Any, Any] = OrderedDict()
        self._watch: Watch | None = None

    def call(
        self, step: Step, module: nn.Module, target: Target, arguments: tuple[Any, Any, Any]
    ) -> Call:
        """`arguments` are the sequences, the state and the constants."""
        watch = self._watch
        if watch is None or watch.root is not module or not watch.holds():
            self._watch = watch = Watch(module)
        return Call.of(step, watch, target, arguments)

    def plan(self, call: Call) -> Plan:
        """Raises `CompileError` if the step cannot be traced."""
        plan = self._cached(_plan, call, call.batch)
        if isinstance(plan, str):
            raise CompileError(plan)
        return plan

    def step_kernel(self, call: Call) -> StepKernel | None:
        kernel = self._cached(_step_kernel, call, call.batch)
        return None if isinstance(kernel, str) or not kernel.bind(call) else kernel

    def stepper(self, call: Call, layer: nn.Module) -> Stepper | None:
        kernel = self.step_kernel(call)
        return None if kernel is None else Stepper(kernel, call, layer)

    def _cached(self, make: Callable[..., Any], call: Call, batch: int) -> Any:
        """What `make` returns, or the message of its `CompileError`."""
        key = make, call.watch.key, call.key(), batch
        made = _shared_plans if make is _plan and not call.target.is_gpu else self._own
        result = made.pop(key, None)  # Putting it back makes it the most recent.
        if result is None:
            try:
                with idle_autocast(call.target):
                    result = make(self, call, batch)
            except CompileError as error:
                result = str(error)
        made[key] = result
        if len(made) > MAX_PLANS:
            made.popitem(last=False)
        return result


def _plan(planner: Planner, call: Call, batch: int) -> Plan:
    if batch != (probe := _probe_size(call)):
        trace = _rewritten(trace_step(call, batch))
        twin = planner._cached(_plan, call, probe)
        if isinstance(twin, Plan) and same_program(trace, twin.trace):
            return Plan(trace, twin)
    return Plan(_rewritten(_trace_twice(call, batch)))


def _step_kernel(planner: Planner, call: Call, batch: int) -> StepKernel:
    trace = _trace_twice(call, batch)
    with own_autograd():
        return StepKernel(trace)


def _trace_twice(call: Call, batch: int) -> Trace:
    trace = trace_step(call, batch)
    if not same_program(trace, trace_step(call, batch)):
        raise CompileError("two steps on the same inputs ran different operations")
    return trace


def _rewritten(trace: Trace) -> Trace:
    expose_products(trace)
    split_products(trace)
    merge_products(trace)
    return trace


def _probe_size(call: Call) -> int:
    shapes = [t.shape[2:] for t in call.sequences] + [t.shape[1:] for t in call.states]
    shapes += [t.shape for t in call.watch.tensors]
    return next(size for size in count(7, step=2) if not any(size in shape for shape in shapes))
