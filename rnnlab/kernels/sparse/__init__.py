"""The `torch.library` operators on tables with millions of rows, of which a batch touches a few.

Each checks its arguments here, and runs the kernel of the same name from `cpu.sparse` or
`triton.sparse`. A kernel reports a bad key or size without following it; `checks` then names it.

Axes: a batch has `rows`, which own `sizes[row]` consecutive `entries` each. An entry's key, plus
`key_offset`, selects one of the table's `limit` rows, which are `width` values wide.
"""

from rnnlab.kernels.sparse.checks import SUM_DTYPES, check_table
from rnnlab.kernels.sparse.linear import (
    UPDATED_IN_BACKWARD,
    add_weight_grad,
    index_linear,
    merge_rows,
)
from rnnlab.kernels.sparse.normalize import normalize, track_maximum
from rnnlab.kernels.sparse.update import RowRule, update_rows

__all__ = [
    "SUM_DTYPES",
    "UPDATED_IN_BACKWARD",
    "RowRule",
    "add_weight_grad",
    "check_table",
    "index_linear",
    "merge_rows",
    "normalize",
    "track_maximum",
    "update_rows",
]
