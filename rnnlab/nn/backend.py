"""Chooses how a layer's loop runs. The rules are fixed, never timed, so that runs repeat."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from rnnlab.compiler import CompileError, Explanation, run_eagerly
from rnnlab.compiler.eager import Step
from rnnlab.compiler.modes import active_mode
from rnnlab.nn.cells.base import Cell, State
from rnnlab.nn.state import first_tensor

BACKENDS = ("auto", "compiled", "eager")

# On fewer steps, checking the plan and packing the weights cost more than the plain loop does.
MIN_COMPILED_STEPS = 3

Choice = tuple[Callable[[], tuple[Any, State]], Callable[[], Explanation]]


class Chooser:
    """Holds a layer's plans, from the first time that it needs one."""

    def __init__(self) -> None:
        self._planner: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Chooser, ()  # A copy of a layer makes its own plans.

    def choose(
        self, backend: str, step: Step, cell: Cell, sequences: dict[str, Any], *rest: State
    ) -> Choice:
        """Functions that run the loop and explain it. `rest` is the state and the constants."""

        def eagerly(reason: str) -> Choice:
            return partial(run_eagerly, step, sequences, *rest), lambda: Explanation(
                "eager", reason
            )

        if backend == "eager":
            return eagerly("it was asked for")
        x, mode = sequences["x"], active_mode()
        if backend == "auto" and mode is None:
            if len(sequences) == 1 and isinstance(x, Tensor) and (kernel := cell.library_kernel(x)):
                reason = "PyTorch's own kernel is faster at this size"
                return partial(kernel, x, rest[0]), lambda: Explanation("library", reason)
            if len(first_tensor(x)) < MIN_COMPILED_STEPS:
                return eagerly(f"on fewer than {MIN_COMPILED_STEPS} steps the plain loop is faster")

        # These bring in Numba, which a program that only runs eagerly should not wait for.
        from rnnlab.compiler.describe import describe
        from rnnlab.compiler.planner import Planner

        self._planner = self._planner or Planner()
        try:
            if mode is not None:
                raise CompileError(f"generated code does not run under {mode}")
            plan, call = self._planner.prepare(step, cell, sequences, *rest)
            if backend == "compiled" and plan.obstacles:
                raise CompileError("; ".join(plan.obstacles.values()))
        except CompileError as error:
            if backend == "auto":
                return eagerly(str(error))
            remedy = "Use backend='auto' or backend='eager'."
            raise CompileError(f"Cannot fuse {type(cell).__name__}: {error}. {remedy}") from None

        def run() -> tuple[Any, State]:
            outputs, state = plan(call.tensors)
            return outputs, call.structures[1].unflatten(state)

        return run, partial(describe, plan)
