"""A script for `kernels.cpu.script`: its instructions, the memory that they use, and a run."""

from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlab.compiler.blocks.cut import Cut
from rnnlab.compiler.program import aligned_width
from rnnlab.kernels.cpu.instructions import INSTRUCTION_WORDS, Action, Area, Section
from rnnlab.kernels.cpu.launch import Launch
from rnnlab.kernels.cpu.panels import Routines, padded_columns
from rnnlab.kernels.cpu.script import FIXED_WORDS, RUN_SCRIPT
from rnnlab.kernels.memory import empty_large


class At(NamedTuple):
    """A buffer in an area, after others that are `start` wide; and a value in its first row."""

    area: int = Area.COMMON
    start: int = 0
    offset: int = 0

    @classmethod
    def tensor(cls, number: int) -> "At":
        return cls(len(Area) + number)

    def shifted(self, distance: int) -> "At":
        return self._replace(offset=self.offset + distance)


class Script:
    def __init__(self, dtype: torch.dtype, products: Routines, reverse: bool) -> None:
        self.dtype, self.products, self.reverse = dtype, products, reverse
        self.widths = dict.fromkeys(Area, 0)
        self._sections: dict[Section, list[int]] = {section: [] for section in Section}
        self._panel_columns = self._arguments = 0

    def reserve(self, area: Area, width: int) -> At:
        place = At(area, self.widths[area])
        self.widths[area] += aligned_width(width)
        return place

    def add(self, section: Section, action: Action, places: Sequence[At], *numbers: int) -> None:
        places = [*places, *[At()] * (3 - len(places))]
        words = [action, *(word for place in places for word in place), *numbers]
        self._sections[section] += words + [0] * (INSTRUCTION_WORDS - len(words))
        if action is Action.ACCUMULATE:
            self._panel_columns = max(self._panel_columns, padded_columns(numbers[4], self.dtype))
        elif action is Action.ARGUMENT:
            self._arguments = max(self._arguments, numbers[0] + 1)

    def pack(self, matrix: At, shape: Sequence[int], strides: Sequence[int]) -> At:
        depth, columns = shape
        panels = self.reserve(Area.COMMON, self.products.packed_size(depth, columns, self.dtype))
        self.add(Section.PREPARE, Action.PACK, (panels, matrix), *strides, depth, columns)
        return panels

    @cached_property
    def _compiled(self) -> tuple[int, Tensor]:
        starts = accumulate(map(len, self._sections.values()), initial=len(Section) + 1)
        words = [*starts, *(word for section in self._sections.values() for word in section)]
        entry = RUN_SCRIPT.entry((None, None, self.dtype, torch.int64, None))
        return entry, torch.tensor(words, device="cpu")

    def run(
        self, cut: Cut, tensors: Sequence[Tensor | None], kept: Tensor | None, like: Tensor
    ) -> None:
        """`tensors` must be contiguous. `kept` holds the snapshots and the kept records."""
        sizes = cut.sizes.get(self) or cut.sizes.setdefault(self, self._sizes(cut))
        memory = empty_large((sizes[-1] + cut.shares * sizes[-2],), like)
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in (kept, *tensors)]
        call = array("q", sizes + addresses)
        entry, script = self._compiled
        rest = memory.data_ptr(), script.data_ptr(), call.buffer_info()[0]
        for first, last in _ALONE if cut.shares == 1 else _TOGETHER[self.reverse]:
            Launch(entry, (0, 0, first, last, *rest))(cut.shares)

    def _sizes(self, cut: Cut) -> list[int]:
        """In the order of `Size`."""
        layout, widths = cut.layout, self.widths
        words = FIXED_WORDS + 3 * (cut.block_steps + 1) + self._arguments
        starts = accumulate(
            [
                widths[Area.SHARE],
                widths[Area.GROUP] * cut.group_rows,
                widths[Area.BLOCK] * cut.block_rows,
                widths[Area.RECORD] * cut.block_rows * bool(cut.unkept),
                self._panel_columns * cut.block_rows,
                aligned_width(words * 8 // self.dtype.itemsize),
            ]
        )
        indices = cut.table, layout.sources, layout.order
        return [
            *(self.products.fill, self.products.multiply, self.reverse),
            *(0 if index is None else index.data_ptr() for index in indices),
            *(layout.steps, layout.batch, len(cut.table), cut.group_rows),
            *(cut.block_steps, cut.block_rows, cut.unkept),
            *(widths[Area.SNAPSHOT], widths[Area.RECORD], *starts, widths[Area.COMMON]),
        ]


# Threads must meet after they have packed the weights, and before they add up their gradients.
_ALONE = [(Section.PREPARE, Section.FINISH)]
_FORWARD = [(Section.PREPARE, Section.PREPARE), (Section.START, Section.CLOSE)]
_TOGETHER = _FORWARD, [*_FORWARD, (Section.FINISH, Section.FINISH)]
