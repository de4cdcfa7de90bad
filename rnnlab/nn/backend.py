"""Chooses how a layer's loop runs. The rules are fixed, never timed, so that runs repeat."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rnnlab.compiler import CompileError, Explanation, run_eagerly
from rnnlab.compiler.modes import active_mode
from rnnlab.compiler.target import Target, target_for
from rnnlab.nn.cells.base import State
from rnnlab.nn.loop import Loop, restart
from rnnlab.nn.padding import postpone
from rnnlab.nn.repeats import Repeats
from rnnlab.nn.state import first_tensor, select

BACKENDS = ("auto", "compiled", "eager")
# A plan with work in PyTorch around its loops needs this many steps or, with no gradient, this many
# rows over all steps.
MIN_COMPILED_STEPS, MIN_COMPILED_ROWS = 3, 32


class Choice(NamedTuple):
    run: Callable[[], tuple[Any, State]]
    explain: Callable[[], Explanation]
    kernel: tuple[Any, Callable[[Any], Any]] | None = None
    """The compiler's `Call`, and what makes a `Repeat` of it."""


class Chooser:
    """Holds a layer's plans, from the first time that it needs one."""

    watched = False  # Plans change without changing what the layer computes.

    def __init__(self) -> None:
        self._planner: Any = None
        self.repeats = Repeats()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Chooser, ()  # A copy of a layer makes its own plans.

    def choose(self, backend: str, loop: Loop) -> Choice:
        if backend == "eager":
            return _eagerly(loop, "it was asked for")
        try:
            if mode := active_mode():
                raise CompileError(f"generated code does not run under {mode}")
            target = target_for(first_tensor(loop.sequences["x"]), backend == "auto")
            if backend == "auto" and (choice := self._shortcut(loop, target)):
                return choice
            choice = None if target.is_gpu else self._skipping_padding(loop, target)
            return choice or self._planned(loop, target, backend == "compiled")
        except CompileError as error:
            if backend == "auto":
                return _eagerly(loop, str(error))
            name, remedy = type(loop.cell).__name__, "Use backend='auto' or backend='eager'."
            raise CompileError(f"Cannot fuse {name}: {error}. {remedy}") from None

    def stepper(self, loop: Loop, layer: nn.Module) -> Any:
        """A `Stepper` that starts from the loop's state and lasts while `layer` is unchanged."""
        with suppress(CompileError):
            target = target_for(loop.sequences["x"], proven_only=True)
            if not (active_mode() or target.is_gpu or target.narrow):
                return self.planner.stepper(self._call(loop, target), layer)
        return None

    @property
    def planner(self) -> Any:
        if self._planner is None:
            # This brings in Numba, which a program that only runs eagerly should not wait for.
            from rnnlab.compiler.planner import Planner

            self._planner = Planner()
        return self._planner

    def _call(self, loop: Loop, target: Target) -> Any:
        arguments = loop.sequences, loop.state, loop.constants
        return self.planner.call(loop.step, loop.cell, target, arguments)

    def _shortcut(self, loop: Loop, target: Target) -> Choice | None:
        """The cases in which something beats a planned loop."""
        x = loop.sequences["x"]
        steps, plain = len(first_tensor(x)), len(loop.sequences) == 1 and isinstance(x, Tensor)
        single = steps == 1 and "mask" not in loop.sequences and not torch.is_grad_enabled()
        single = single and not (target.is_gpu or target.narrow)
        if self._keeps_changing(loop, target, steps):
            return _eagerly(loop, "the cell or the batch size changes before every short call")
        if single and (step := self.planner.step_kernel(call := self._call(loop, target))):
            return Choice(partial(step.run, call), step.explain, (call, step.repeat))
        # Under autocast, a library's kernel would keep the state in 16 bits.
        plain = plain and not target.narrow and "cudnn" in (target.ways or ["cudnn"])
        if plain and "states" not in loop.constants and (kernel := loop.cell.library_kernel(x)):

            def run_library() -> tuple[Any, State]:
                y, state = kernel(x, loop.state)
                return (y, {}), state

            on_cpu = "PyTorch's own kernel is faster at this size"
            reason = "cuDNN has a kernel for this cell" if target.is_gpu else on_cpu
            return Choice(run_library, partial(Explanation, "library", reason))
        if not _is_short(first_tensor(x)):
            return None
        if len(loop.sequences) == 1 and not target.is_gpu:
            call = self._call(loop, target)
            if self.planner.plan(call).runs_directly(call):
                return None
        return _eagerly(loop, f"under {MIN_COMPILED_STEPS} steps, the plain loop is faster here")

    def _keeps_changing(self, loop: Loop, target: Target, steps: int) -> bool:
        """Then each short call would need a trace, which costs as much as a hundred steps."""
        # Tasks train under a tape. A resumed run has not seen earlier calls, and must choose alike.
        is_exempt = target.is_gpu or "tape" in loop.constants or "mask" in loop.sequences
        counts = steps < MIN_COMPILED_STEPS and not is_exempt
        return self.repeats.keeps_changing(self._call(loop, target) if counts else None)

    def _skipping_padding(self, loop: Loop, target: Target) -> Choice | None:
        """Runs the unmasked step on the real steps alone, if its rows do not affect each other."""
        events = dict(loop.sequences)
        x, mask = events.pop("x"), events.pop("mask", None)
        if mask is None or not mask.any():
            return None
        events, at_end = postpone(mask, events) if events else ({}, {})
        call = self._call(replace(loop, sequences={"x": x, **events}), target)
        plan = self.planner.plan(call)
        if not plan.skips_padding():
            return None

        def run() -> tuple[Any, State]:
            outputs, state = plan.run(call, mask, loop.recompute)
            return outputs, restart(at_end, state, loop.constants)

        return Choice(run, partial(plan.explain, skipping=True))

    def _planned(self, loop: Loop, target: Target, strict: bool) -> Choice:
        call = self._call(_without_padding_values(loop), target)
        plan = self.planner.plan(call)
        # A plan runs without autocast, which a loop in PyTorch would miss; and replaying a trace
        # takes a quarter longer than the cell's own code.
        if plan.obstacles and (strict or target.narrow or not plan.saves_work):
            raise CompileError("; ".join(plan.obstacles.values()))
        repeat = partial(plan.repeat, recompute=loop.recompute)
        return Choice(partial(plan.run, call, None, loop.recompute), plan.explain, (call, repeat))


def _is_short(x: Tensor) -> bool:
    few_rows = torch.is_grad_enabled() or x.shape[0] * x.shape[1] < MIN_COMPILED_ROWS
    return x.shape[0] < MIN_COMPILED_STEPS and (few_rows or not x.is_cpu)


def _eagerly(loop: Loop, reason: str) -> Choice:
    loop = _without_padding_values(loop)
    run = partial(run_eagerly, loop.step, loop.sequences, loop.state, loop.constants)
    return Choice(run, partial(Explanation, "eager", reason))


def _without_padding_values(loop: Loop) -> Loop:
    """A NaN in the padding would reach the weights' gradients as 0 * NaN."""
    if "mask" not in loop.sequences:
        return loop
    x = select(loop.sequences["mask"], loop.sequences["x"])
    return replace(loop, sequences={**loop.sequences, "x": x})
