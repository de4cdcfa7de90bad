"""The Triton kernels behind `rnnlab.kernels.sparse`. They return None for a bad key or size.

Every access that a key or a size steers is masked by the bounds of its tensor, and is computed in
64 bits. No sum uses atomics, so results always repeat. Counts are not specialised on, so a new
batch compiles nothing. Tile sizes follow from register counts; none has been tuned on a GPU.
"""

from rnnlab.kernels.triton.sparse.linear import index_linear, values_grad, weight_grad
from rnnlab.kernels.triton.sparse.normalize import normalize, track_maximum
from rnnlab.kernels.triton.sparse.update import rows_ascend, update_rows

__all__ = [
    "index_linear",
    "normalize",
    "rows_ascend",
    "track_maximum",
    "update_rows",
    "values_grad",
    "weight_grad",
]
