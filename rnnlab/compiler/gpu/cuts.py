"""Where to cut vectors into tiles. Triton cannot slice a tile, so each window is one of its own."""

from collections import defaultdict
from itertools import pairwise

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.program import Buffer, Program
from rnnlab.compiler.values import Op, Value

# Every tile is code of its own. A state that shifts along itself would end in single values.
MAX_TILES = 16

Cuts = dict[Value | Buffer, set[int]]


def find_cuts(program: Program) -> Cuts:
    """The cuts of states, of products and of the vectors computed from them.

    A state goes by the first buffer of its swap. Any other vector comes from memory, in any parts.
    """
    state_of = program.state_of
    links: list[tuple[Value, Value | Buffer, int]] = []  # A part, its whole, and its offset there.
    cuts: Cuts = defaultdict(set, {state: set() for state, _ in program.swaps})
    found: list[tuple[Value, Value | Buffer, int]]
    for value in program.values():
        if value in program.given:
            buffer, offset = program.given[value]
            found = [(value, buffer, offset)] if buffer in state_of else []
        elif value.op is Op.WINDOW:
            found = [(value, arg, value.detail) for arg in value.args if arg in cuts]
        else:
            along = (arg for arg in value.args if value.op is Op.MAP and arg.width > 1)
            found = [(value, arg, 0) for arg in along if arg in cuts]
        if found or (value.op is Op.PRODUCT and value not in program.given):
            cuts[value] = {0, value.width}
        links += found
    for (buffer, offset), (value, width), _ in program.stores:
        if buffer in state_of:
            cuts[state_of[buffer]] |= {offset, offset + width}
            if value in cuts and value.width > 1:
                links.append((value, state_of[buffer], offset))

    count = -1
    while count != (count := sum(map(len, cuts.values()))):
        for part, whole, offset in links:
            cuts[whole] |= {offset + cut for cut in cuts[part]}
            cuts[part] |= {c - offset for c in cuts[whole] if 0 < c - offset < part.width}
        if any(len(found) > MAX_TILES + 1 for found in cuts.values()):
            raise CompileError(f"a vector falls into more than {MAX_TILES} tiles")
    return dict(cuts)


def tiles(cuts: Cuts, whole: Value | Buffer, start: int, width: int) -> list[tuple[int, int]]:
    """The offset from `start` and the width of each tile in a stretch of `whole`."""
    inside = (cut - start for cut in cuts.get(whole, ()) if 0 < cut - start < width)
    return [(a, b - a) for a, b in pairwise([0, *sorted(inside), width])]
