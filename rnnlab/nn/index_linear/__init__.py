"""A linear layer over sparse keys and values, and the forms that its input takes."""

from rnnlab.nn.index_linear.layer import IndexLinear, is_spared_from_decay
from rnnlab.nn.index_linear.rows import SparseRows

__all__ = ["IndexLinear", "SparseRows", "is_spared_from_decay"]
