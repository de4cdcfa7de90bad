"""How one call divides into shares, groups and blocks, and which blocks are computed twice."""

from rnnlab.compiler.layout import Layout
from rnnlab.kernels.cpu.launch import OPENMP_TEAM, threads_for
from rnnlab.kernels.cpu.team import READING_ROWS

# The rows of a block. Products need many to reach their speed; the cache holds few.
BLOCK_ROWS = 192
# A share keeps sums as large as the weights, which fewer rows than this would not pay for.
SHARE_ROWS = 16
# A block that is computed twice needs a snapshot of the state, which this many steps make small.
MIN_UNKEPT_STEPS = 8
# Up to this many rows over all steps, packing the weights would cost more than it gains; and up to
# three times as many if there are more of them than the cache holds.
IN_PLACE_ROWS, CACHED_WEIGHTS = 16, 1 << 18
# The share of the blocks that keep their record when memory is to be saved.
KEPT_SHARE = 0.1


class Cut:
    """The first `unkept` blocks of each group keep no record for the backward pass."""

    def __init__(self, layout: Layout, work: int, may_share: bool, recompute: bool) -> None:
        """`work` is that of one step of one row. Unless the rows `may_share`, the products do."""
        most_shares = min(layout.batch, layout.used // SHARE_ROWS) if may_share else 1
        threads = threads_for(layout.used * work, most_shares)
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
        self.packs = layout.used > IN_PLACE_ROWS * (3 if work > CACHED_WEIGHTS else 1)
        has_team = OPENMP_TEAM and threads_for(max(layout.used, READING_ROWS) * work, 2) > 1
        self.may_share_products = self.shares == 1 and bool(has_team)

    def kept_size(self, snapshot_width: int, record_width: int) -> int:
        snapshots = self.unkept * self.group_rows * snapshot_width
        records = (self.blocks - self.unkept) * self.block_rows * record_width
        return len(self.table) * (snapshots + records)
