"""How one call divides into shares, groups and blocks, and which blocks are computed twice."""

from rnnlab.compiler.layout import Layout
from rnnlab.kernels.cpu.launch import threads_for

# The rows of a block. Products need many to reach their speed; the cache holds few.
BLOCK_ROWS = 192
# A share keeps sums as large as the weights, which fewer rows than this would not pay for.
SHARE_ROWS = 16
# A block that is computed twice needs a snapshot of the state, which this many steps make small.
MIN_UNKEPT_STEPS = 8
# Up to this many rows over all steps, packing a weight would cost more than it gains.
IN_PLACE_ROWS = 16
# The share of the blocks that keep their record when memory is to be saved.
KEPT_SHARE = 0.1


class Cut:
    """The first `unkept` blocks of each group keep no record for the backward pass."""

    def __init__(self, layout: Layout, work: int, recompute: bool) -> None:
        """`work` is that of one step of one row."""
        threads = threads_for(layout.used * work, min(layout.batch, layout.used // SHARE_ROWS))
        self.layout = layout
        self.table = layout.table(threads)
        self.shares = min(threads, len(self.table))
        self.group_rows = -(-layout.batch // len(self.table))
        most = max(BLOCK_ROWS // self.group_rows, MIN_UNKEPT_STEPS if recompute else 2)
        even = -(-layout.steps // -(-layout.steps // most))
        self.block_steps = even + even % 2
        self.block_rows = min(self.block_steps, layout.steps) * self.group_rows
        self.blocks = -(-layout.steps // self.block_steps)
        self.unkept = self.blocks - int(self.blocks * KEPT_SHARE) if recompute else 0
        self.packs = layout.used > IN_PLACE_ROWS

    def kept_size(self, snapshot_width: int, record_width: int) -> int:
        snapshots = self.unkept * self.group_rows * snapshot_width
        records = (self.blocks - self.unkept) * self.block_rows * record_width
        return len(self.table) * (snapshots + records)
