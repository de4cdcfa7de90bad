"""Keeps the plans of one layer, and finds the right one for each call."""

from collections import OrderedDict
from itertools import count
from typing import Any

from torch import nn

from rnnlab.compiler.eager import Step
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import Trace, same_program
from rnnlab.compiler.plan import Plan
from rnnlab.compiler.rewrite import merge_products, split_products
from rnnlab.compiler.trace import Call, trace_step

MAX_PLANS = 256


class Planner:
    """A step is traced at every batch size that it meets, so code that reads the size stays right.

    Kernels come from a trace at a small batch size that no width shares. Any other size whose trace
    is the same program uses those.
    """

    def __init__(self) -> None:
        self._plans: OrderedDict[Any, Plan | CompileError] = OrderedDict()

    def prepare(
        self, step: Step, module: nn.Module, sequences: Any, state: Any, constants: Any
    ) -> tuple[Plan, Call]:
        """Raises `CompileError` if the step cannot be traced."""
        call = Call.of(step, module, sequences, state, constants)
        plan = self._plan(call, call.key(), call.batch)
        if isinstance(plan, CompileError):
            raise CompileError(str(plan))
        return plan, call

    def _plan(self, call: Call, key: Any, batch: int) -> Plan | CompileError:
        # Taking the plan out and putting it back makes it the most recent.
        plan = self._plans.pop((key, batch), None) or self._make(call, key, batch)
        self._plans[key, batch] = plan
        if len(self._plans) > MAX_PLANS:
            self._plans.popitem(last=False)
        return plan

    def _make(self, call: Call, key: Any, batch: int) -> Plan | CompileError:
        try:
            trace = _trace(call, batch)
            if batch != (probe := _probe_size(call)):
                twin = self._plan(call, key, probe)
                if isinstance(twin, Plan) and same_program(trace, twin.trace):
                    return Plan(trace, twin)
            if not same_program(trace, _trace(call, batch)):
                raise CompileError("two steps on the same inputs ran different operations")
            return Plan(trace)
        except CompileError as error:
            return CompileError(str(error))  # Without the traceback, which holds tensors.


def _trace(call: Call, batch: int) -> Trace:
    trace = trace_step(call, batch)
    split_products(trace)
    merge_products(trace)
    return trace


def _probe_size(call: Call) -> int:
    shapes = [t.shape[2:] for t in call.sequences] + [t.shape[1:] for t in call.states]
    extents = {
        extent for shape in shapes + [t.shape for t in call.watch.tensors] for extent in shape
    }
    return next(size for size in count(7, step=2) if size not in extents)
