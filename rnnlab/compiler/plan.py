"""A scheduled step, ready to run on sequences of any length."""

from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.blocks.loop import BlockedLoop
from rnnlab.compiler.blocks.wiring import Wiring
from rnnlab.compiler.describe import describe
from rnnlab.compiler.differentiate import differentiate, needing_gradients
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation
from rnnlab.compiler.fused import FusedLoop, boundary
from rnnlab.compiler.graph import Trace, spec
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.operations import MOVEMENTS, family, is_cheap, is_random
from rnnlab.compiler.record import own_autograd
from rnnlab.compiler.route import Route
from rnnlab.compiler.schedule import Kind, Stage, schedule, whole_step
from rnnlab.compiler.target import autocast_dtype
from rnnlab.compiler.trace import Call, Repeat


class Plan:
    """The `stages` of a trace, and for each loop its `kernels` or the `obstacles` to having any."""

    def __init__(self, trace: Trace, twin: "Plan | None" = None) -> None:
        """`twin` is a plan of the same program at another batch size, whose kernels serve here."""
        self.trace = trace
        self.varying = trace.varying()
        self.kernels: dict[Stage, FusedLoop] = {}
        self.obstacles: dict[Stage, str] = {}
        self._needs_grad = needing_gradients(trace) if torch.is_grad_enabled() else set()
        self._skips_padding: bool | None = None
        self._twin = twin if twin is not None and self._borrow(twin) else None
        if self._twin is None:
            self._fuse()

    def _fuse(self) -> None:
        trace = self.trace
        self.per_row = trace.per_row() - self.varying
        self.bare: set[Node] = set()
        while True:
            self.stages = schedule(trace, self.bare)
            self.kernels, self.obstacles = {}, {}
            for loop in self._loops():
                try:
                    with own_autograd():
                        self.kernels[loop] = FusedLoop(
                            loop, trace.batch, trace.target, self._needs_grad, self.per_row
                        )
                except CompileError as error:
                    self.obstacles[loop] = str(error)
            # The obstacle may be something that the loop absorbed, so try it again without.
            failed = {state for loop in self.obstacles for state in loop.carries}
            if failed <= self.bare:
                return
            self.bare |= failed

    def _borrow(self, twin: "Plan") -> bool:
        own = dict(zip(twin.trace.graph.nodes, self.trace.graph.nodes, strict=True))
        self.bare = {own[state] for state in twin.bare}
        self.per_row = {
            own[node] for node in twin.per_row if spec(own[node]).shape[0] == self.trace.batch
        }
        self.stages = schedule(self.trace, self.bare)
        for loop, other in zip(self._loops(), twin._loops(), strict=True):
            if other in twin.obstacles:
                self.obstacles[loop] = twin.obstacles[other]
            elif boundary(loop, self.per_row) == twin.kernels[other].boundary:
                self.kernels[loop] = twin.kernels[other]
            else:
                return False
        return len(self.per_row) == len(twin.per_row)

    def _loops(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind is Kind.LOOP]

    def skips_padding(self) -> bool:
        """Whether every loop is fused, and the step provably treats its rows alike and apart."""
        if self._skips_padding is None:
            self._skips_padding = (
                self._twin.skips_padding() if self._twin else self._prove_rows_apart()
            )
        return self._skips_padding

    def _prove_rows_apart(self) -> bool:
        if self.obstacles or any(s.kind is Kind.EACH_STEP and s.sequences for s in self.stages):
            return False
        outside = {
            n for n in self.trace.operations() if n not in self.varying or is_random(n.target)
        }
        try:
            with own_autograd():
                differentiate(whole_step(self.trace, outside), self.trace.batch, (), self.per_row)
        except CompileError:
            return False
        return True

    @cached_property
    def saves_work(self) -> bool:
        """Whether it has a kernel, or takes a product or work on a matrix out of its loops."""
        once, *stages = self.stages
        hoisted = [n for stage in stages if stage.kind is Kind.ALL_STEPS for n in stage.nodes]
        made = [n for n in once.nodes if "spec" in n.meta and family(n.target) not in MOVEMENTS]
        on_matrix = any(len(spec(node).shape) > 1 for node in made)
        return bool(self.kernels) or on_matrix or not all(map(is_cheap, hoisted))

    def explain(self, skipping: bool = False) -> Explanation:
        return describe(self, skipping)

    def run(
        self, call: Call, mask: Tensor | None = None, recompute: bool | None = None
    ) -> tuple[Any, Any]:
        """The outputs and final state. A `mask`, if `skips_padding`, says which steps to take."""
        if call.target.narrow and autocast_dtype(kind := call.target.device.type):
            with torch.autocast(kind, enabled=False):
                return self.run(call, mask, recompute)
        return self._route(call, mask, recompute).run(call, mask, recompute)

    def runs_directly(self, call: Call) -> bool:
        return self._route(call, None, None).direct is not None

    def repeat(self, call: Call, recompute: bool | None) -> Repeat:
        """For calls with no mask, and with the shapes and threads of this one."""
        direct = None if call.target.narrow else self._route(call, None, recompute).direct
        if direct is None:
            return call.repeated_by(partial(self.run, recompute=recompute))
        layout = Layout(*call.sequences[0].shape[:2])
        weights, form = call.watch.tensors, call.forms[1]

        def run(x: Tensor, states: list[Any]) -> tuple[Any, Any]:
            return direct.run(layout, [x, *states, *weights], form, recompute)

        return Repeat(run, takes_zeros=True)

    def _route(self, call: Call, mask: Tensor | None, recompute: bool | None) -> Route:
        if call.target.is_gpu or not self.kernels:
            return self._staged
        steps, batch = call.sequences[0].shape[:2]
        rows, loops = steps * batch, self._blocked.blocked.values()
        if any(loop.is_outrun(batch, rows) for loop in loops):
            rows = rows if mask is None else int(mask.sum())
            if not any(loop.recomputes(rows, recompute) for loop in loops):
                return self._staged
        return self._blocked

    @cached_property
    def _staged(self) -> Route:
        return Route(self, {})

    @cached_property
    def _blocked(self) -> Route:
        def blocked(stage: Stage, loop: FusedLoop) -> BlockedLoop:
            return BlockedLoop(loop, Wiring(self.trace, stage, loop, self._needs_grad))

        return Route(self, {stage: blocked(stage, loop) for stage, loop in self.kernels.items()})
