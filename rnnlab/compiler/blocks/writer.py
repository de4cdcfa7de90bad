"""Writes the scripts of a blocked loop.

A call's tensors are numbered: first the sources, then the kernels' numbers, and then the results.
In the backward pass the results' gradients stand for those, and the sources' gradients follow.
"""

from typing import Self

import torch
from torch import Tensor

from rnnlab.compiler.blocks.script import At, Script
from rnnlab.compiler.blocks.wiring import View, Wiring
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.partition import Columns
from rnnlab.compiler.program import Buffer, Extent
from rnnlab.compiler.routine import Routine
from rnnlab.compiler.routine_cpu import CpuRoutine
from rnnlab.kernels.cpu.instructions import Action, Area, Section
from rnnlab.kernels.cpu.panels import ADD, routines

_AREAS = {Extent.SEQUENCE: Area.BLOCK, Extent.ROWS: Area.GROUP}
# The kernel's words start with its part, the number of parts, its steps, the product and the table.
_FIRST_ARGUMENT = 5


class Writer:
    """Of one script. `reads` are the sources that it uses, and `writes` those given a gradient."""

    def __init__(
        self, loop: FusedLoop, wiring: Wiring, training: bool, reverse: bool = False
    ) -> None:
        self.loop, self.programs, self.wiring = loop, loop.programs, wiring
        self._training = training
        self.script = Script(loop.dtype, routines(loop.dtype, loop.target.narrow), reverse)
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self.numbers: list[Tensor | None] = [None, None]
        """The constants of the forward kernel and of the backward kernel, where it runs them."""
        self._results = len(wiring.sources) + len(self.numbers)
        self._places: dict[Buffer | int, At] = {}
        self._taken: set[int] = set()
        self._totals: dict[int, At] = {}
        self._snapshots: dict[Buffer, At] = {}
        if training:  # Both passes lay these out alike.
            fed = (self.programs.inputs[i] for i in (*wiring.feeds, *wiring.lookups))
            for buffer in (self.programs.saved, *(b for b in fed if b in loop.backward.buffers)):
                self._places[buffer] = self.script.reserve(Area.RECORD, buffer.width)
            for state, _ in self.programs.training.swaps:
                self._snapshots[state] = self.script.reserve(Area.SNAPSHOT, state.width)

    def forward(self) -> Self:
        routine = self.loop.training if self._training else self.loop.inference
        add, swaps = self.script.add, routine.program.swaps
        for i, pair in enumerate(swaps):
            (state, following), width = map(self._place, pair), pair[0].width
            add(Section.OPEN, Action.TAKE_ROWS, (state, self._source(i)), width)
            add(Section.CLOSE, Action.GIVE_ROWS, (self._result(i), state, following), width)
        for buffer, snapshot in self._snapshots.items():
            add(Section.UNKEPT, Action.COPY_ROWS, (snapshot, self._place(buffer)), buffer.width)
        self._steps_forward(routine, Section.BLOCK)
        for i, output in enumerate(self.programs.outputs, start=len(swaps)):
            add(
                Section.BLOCK,
                Action.GIVE_STEPS,
                (self._result(i), self._place(output)),
                output.width,
            )
        return self

    def recompute(self) -> Self:
        """Makes the records that were not kept."""
        for state, snapshot in self._snapshots.items():
            places = self._place(state), snapshot
            self.script.add(Section.UNKEPT, Action.COPY_ROWS, places, state.width)
        self._steps_forward(self.loop.training, Section.UNKEPT)
        self._taken.clear()  # Other blocks skip that section.
        return self

    def backward(self) -> Self:
        add, programs = self.script.add, self.programs
        for i, pair in enumerate(programs.backward.swaps):
            (grad, preceding), width = map(self._place, pair), pair[0].width
            for start in (grad, preceding):  # A short row may start from either.
                add(Section.OPEN, Action.TAKE_ROWS, (start, self._result(i)), width)
            add(Section.CLOSE, Action.GIVE_ROWS, (self._gradient(i), grad, grad), width)
        for i, buffer in programs.result_grads.items():
            if buffer.extent is Extent.SEQUENCE:
                places = self._place(buffer), self._result(i)
                add(Section.BLOCK, Action.TAKE_STEPS, places, buffer.width)
        for buffer in self.loop.backward.sums:
            add(Section.OPEN, Action.CLEAR, (self._place(buffer),), buffer.width, True)
        self._run(self.loop.backward, Section.BLOCK)

        for i, buffer in programs.input_grads.items():
            if i in self.wiring.feeds:
                self._feed_backward(i, buffer)
            elif i in self.wiring.lookups:
                keys, table = self.wiring.lookups[i]
                steps = self._total(View(table)), self._place(buffer), self._source(keys)
                add(Section.BLOCK, Action.GIVE_STEPS, steps, buffer.width, True)
            else:
                self._give_gradient(self.wiring.views[i], buffer)
        for i, *factors in programs.weight_grads:
            self._accumulate(self.wiring.views[i], *map(self._columns, factors))
        return self

    def _steps_forward(self, routine: Routine, section: Section) -> None:
        for i, feed in self.wiring.feeds.items():
            buffer, column = self.programs.inputs[i], 0
            for weight in feed.weights:
                (depth, width), x = weight.shape, self._take(feed.source, section)
                places = self._place(buffer).shifted(column), x, self._pack(weight, False)
                self.script.add(section, Action.MULTIPLY, places, buffer.width, depth, depth, width)
                column += width
        for i, (keys, table) in self.wiring.lookups.items():
            buffer = self.programs.inputs[i]
            steps = self._place(buffer), self._source(table), self._source(keys)
            self.script.add(section, Action.TAKE_STEPS, steps, buffer.width, True)
        self._run(routine, section)

    def _feed_backward(self, i: int, grad: Buffer) -> None:
        (source, weights), column = self.wiring.feeds[i], 0
        (depth,) = self.wiring.sources[source].shape
        wanted = self.wiring.sources[source].needs_grad
        total = self.script.reserve(Area.BLOCK, depth * wanted)
        for weight in weights:
            part, width = self._place(grad).shifted(column), weight.shape[1]
            if wanted:
                places = total, part, self._pack(weight, True)
                numbers = depth, grad.width, width, depth, ADD * bool(column)
                self.script.add(Section.BLOCK, Action.MULTIPLY, places, *numbers)
            if self.wiring.sources[weight.source].needs_grad:
                x = self._take(source, Section.BLOCK)
                self._accumulate(weight, (x, depth), (part, grad.width))
            column += width
        if wanted:
            self.script.add(
                Section.BLOCK, Action.GIVE_STEPS, (self._gradient(source), total), depth
            )

    def _give_gradient(self, view: View, buffer: Buffer) -> None:
        extent, place = self.wiring.sources[view.source].extent, self._place(buffer)
        if extent is Extent.SHARED:
            self.script.add(
                Section.CLOSE, Action.ADD_ROWS, (self._total(view), place), buffer.width
            )
        elif extent is Extent.ROWS:
            places = self._gradient(view.source), place, place
            self.script.add(Section.CLOSE, Action.GIVE_ROWS, places, buffer.width)
        else:
            steps = self._gradient(view.source), place
            self.script.add(Section.BLOCK, Action.GIVE_STEPS, steps, buffer.width)

    def _accumulate(self, weight: View, a: tuple[At, int], b: tuple[At, int]) -> None:
        """The weight's gradient gains `a.T @ b`. Each comes with the distance between its rows."""
        shape, strides = weight.shape, weight.strides
        if strides[1] != 1:
            a, b, shape, strides = b, a, shape[::-1], strides[::-1]
        places = self._total(weight), a[0], b[0]
        self.script.add(Section.BLOCK, Action.ACCUMULATE, places, strides[0], a[1], b[1], *shape)

    def _run(self, routine: Routine, section: Section) -> None:
        assert isinstance(routine, CpuRoutine)
        source = routine.source
        views = {
            b: self.wiring.views.get(i)
            for i, b in self.programs.inputs.items()
            if i >= self.loop.states
        }
        self.numbers[routine.program.reverse] = routine.numbers
        arguments = [At.tensor(len(self.wiring.sources) + routine.program.reverse)]
        arguments += (self._pack(self.wiring.views[i], flip) for i, flip in source.weights)
        for buffer in source.buffers:
            view = views.get(buffer)
            if view is None:
                arguments.append(self._place(buffer))
            elif buffer.extent is Extent.SHARED:
                arguments.append(self._source(view.source).shifted(view.offset))
            else:
                arguments.append(self._take(view.source, section))
        for position, place in enumerate(arguments, start=_FIRST_ARGUMENT):
            self.script.add(section, Action.ARGUMENT, (place,), position)
        kinds = None, None, torch.int64, *[self.loop.dtype] * len(arguments)
        self.script.add(section, Action.RUN, (), routine.kernel.address(kinds))

    def _place(self, buffer: Buffer) -> At:
        if buffer not in self._places:
            self._places[buffer] = self.script.reserve(_AREAS[buffer.extent], buffer.width)
        return self._places[buffer]

    def _columns(self, columns: Columns) -> tuple[At, int]:
        return self._place(columns.buffer).shifted(columns.offset), columns.buffer.width

    def _take(self, number: int, section: Section) -> At:
        """Where the block's steps, or the group's rows, of a source are copied to."""
        _, extent, shape, _ = self.wiring.sources[number]
        width = torch.Size(shape).numel()
        if number not in self._places:
            self._places[number] = self.script.reserve(_AREAS[extent], width)
        if number not in self._taken:
            self._taken.add(number)
            is_sequence = extent is Extent.SEQUENCE
            when = (section, Action.TAKE_STEPS) if is_sequence else (Section.OPEN, Action.TAKE_ROWS)
            self.script.add(*when, (self._places[number], self._source(number)), width)
        return self._places[number]

    def _pack(self, weight: View, flip: bool) -> At:
        matrix, step = self._source(weight.source).shifted(weight.offset), -1 if flip else 1
        return self.script.pack(matrix, weight.shape[::step], weight.strides[::step])

    def _total(self, view: View) -> At:
        """Where a share adds up the gradient of a view."""
        if view.source not in self._totals:
            count = torch.Size(self.wiring.sources[view.source].shape).numel()
            gradient, own = self._gradient(view.source), self.script.reserve(Area.SHARE, count)
            self._totals[view.source] = total = gradient.or_own(own)
            self.script.add(Section.START, Action.CLEAR, (total,), count)
            self.script.add(Section.FINISH, Action.ADD_SHARES, (gradient, own), count)
        return self._totals[view.source].shifted(view.offset)

    def _source(self, number: int) -> At:
        self.reads.add(number)
        return At.tensor(number)

    def _result(self, i: int) -> At:
        return At.tensor(self._results + i)

    def _gradient(self, number: int) -> At:
        self.writes.add(number)
        return At.tensor(self._results + len(self.loop.results) + number)
