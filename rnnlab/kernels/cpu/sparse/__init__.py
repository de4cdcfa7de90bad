"""The Numba kernels behind `rnnlab.kernels.sparse`. They return None for a bad key or size."""

from rnnlab.kernels.cpu.sparse.linear import index_linear, values_grad
from rnnlab.kernels.cpu.sparse.normalize import normalize, track_maximum
from rnnlab.kernels.cpu.sparse.scatter import add_weight_grad
from rnnlab.kernels.cpu.sparse.update import rows_ascend, update_rows
from rnnlab.kernels.cpu.sparse.weight_grad import weight_grad

__all__ = [
    "add_weight_grad",
    "index_linear",
    "normalize",
    "rows_ascend",
    "track_maximum",
    "update_rows",
    "values_grad",
    "weight_grad",
]
