"""A script for `kernels.cpu.script`: its instructions, the memory that they use, and a run."""

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlab.compiler.blocks.cut import Cut
from rnnlab.compiler.program import aligned_width
from rnnlab.kernels.cpu.handover import run_with_helpers
from rnnlab.kernels.cpu.in_place import routines_in_place
from rnnlab.kernels.cpu.instructions import INSTRUCTION_WORDS, Action, Area, Section
from rnnlab.kernels.cpu.launch import Launch
from rnnlab.kernels.cpu.panels import Routines, padded_columns
from rnnlab.kernels.cpu.script import FIXED_WORDS, RUN_SCRIPT
from rnnlab.kernels.cpu.team import needs_helpers, on_team
from rnnlab.kernels.memory import allocator


class At(NamedTuple):
    """A buffer in an area, after others that are `start` wide; and a value in its first row."""

    area: int = Area.COMMON
    start: int = 0
    offset: int = 0

    @classmethod
    def tensor(cls, number: int) -> "At":
        return cls(len(Area) + number)

    def or_own(self, own: "At") -> "At":
        """This tensor for the first share, and `own` for each of the others."""
        return self._replace(start=own.start + 1)

    def shifted(self, distance: int) -> "At":
        return self._replace(offset=self.offset + distance)


class Script:
    def __init__(self, dtype: torch.dtype, products: Routines, reverse: bool) -> None:
        self.dtype, self.products, self.reverse = dtype, products, reverse
        self.widths = dict.fromkeys(Area, 0)
        self._sections: dict[Section, list[int]] = {section: [] for section in Section}
        self._panel_columns = self._arguments = self._largest_weight = 0

    def reserve(self, area: Area, width: int) -> At:
        place = At(area, self.widths[area])
        self.widths[area] += aligned_width(width)
        return place

    def add(self, section: Section, action: Action, places: Sequence[At], *numbers: int) -> None:
        places = [*places, *[At()] * (3 - len(places))]
        words = [action, *(word for place in places for word in place), *numbers]
        self._sections[section] += words + [0] * (INSTRUCTION_WORDS - len(words))
        if action is Action.ACCUMULATE:
            self._largest_weight = max(self._largest_weight, numbers[3] * numbers[4])
            self._panel_columns = max(self._panel_columns, padded_columns(numbers[4], self.dtype))
        elif action is Action.ARGUMENT:
            self._arguments = max(self._arguments, numbers[0] + 1)

    def pack(self, matrix: At, shape: Sequence[int], strides: Sequence[int]) -> At:
        depth, columns = shape
        self._largest_weight = max(self._largest_weight, depth * columns)
        panels = self.reserve(Area.COMMON, self.products.packed_size(depth, columns, self.dtype))
        self.add(Section.PREPARE, Action.PACK, (panels, matrix), *strides, depth, columns)
        return panels

    @cached_property
    def _compiled(self) -> tuple[int, Tensor]:
        starts = accumulate(map(len, self._sections.values()), initial=len(Section) + 1)
        words = [*starts, *(word for section in self._sections.values() for word in section)]
        entry = RUN_SCRIPT.entry((None, None, self.dtype, torch.int64, None))
        return entry, torch.tensor(words, device="cpu")

    def on(self, cut: Cut) -> Callable[[Sequence[Tensor | None]], None]:
        """A run. It takes the snapshots and kept records, and then contiguous tensors."""
        sizes, (entry, script) = array("q", self._sizes(cut)), self._compiled
        like = torch.empty(0, dtype=self.dtype, device="cpu")
        new_memory = allocator((sizes[-1] + cut.shares * sizes[-2],), like, hidden=True)
        turns = _ALONE if cut.shares == 1 else _TOGETHER[self.reverse]
        start = run_with_helpers if self._shares_products(cut) else Launch.__call__

        def run(tensors: Sequence[Tensor | None]) -> None:
            memory = new_memory()
            call = sizes + array("q", [0 if t is None else t.data_ptr() for t in tensors])
            rest = memory.data_ptr(), script.data_ptr(), call.buffer_info()[0]
            for sections in turns:
                start(Launch(entry, (0, 0, *sections, *rest)), cut.shares)

        return run

    def _shares_products(self, cut: Cut) -> bool:
        return cut.may_share_products and needs_helpers(self._largest_weight)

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
        # Rounded operands have to be packed.
        packs = cut.packs or self.products.terms > 1
        using = self.products if packs else routines_in_place(self.dtype)
        if self._shares_products(cut):
            using = on_team(using, self.dtype)
        indices = cut.table, layout.sources, layout.order
        return [
            *(using.fill, using.multiply, self.reverse),
            *(0 if index is None else index.data_ptr() for index in indices),
            *(layout.steps, layout.batch, len(cut.table), cut.group_rows),
            *(cut.block_steps, cut.block_rows, cut.unkept),
            *(widths[Area.SNAPSHOT], widths[Area.RECORD], *starts),
            max(widths[Area.COMMON] - widths[Area.SHARE], 0),  # The first share has no sums.
        ]


# Threads must meet after they have packed the weights, and before they add up their gradients.
_ALONE = [(Section.PREPARE, Section.FINISH)]
_FORWARD = [(Section.PREPARE, Section.PREPARE), (Section.START, Section.CLOSE)]
_TOGETHER = _FORWARD, [*_FORWARD, (Section.FINISH, Section.FINISH)]
