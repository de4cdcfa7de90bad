"""Ragged rows of keys and values as one object, and the other forms that they come in."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import register_dataclass

from rnnlab.kernels.sparse.checks import check_sizes


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Rows of `(key, value)` entries, laid end to end.

    `keys` and `values` are vectors. `sizes` counts the entries of each row, in row-major order,
    and its shape is that of the batch: `[batch]`, `[time, batch]`, or `[]` for one example.

    >>> rows = SparseRows.from_lists([[[3, 7], []], [[5], [3]]])
    >>> rows.keys.tolist(), rows.sizes.tolist()
    ([3, 7, 5, 3], [[2, 0], [1, 1]])
    """

    keys: Tensor
    values: Tensor
    sizes: Tensor

    @classmethod
    def from_lists(
        cls, keys: Any, values: Any = None, dtype: torch.dtype | None = None
    ) -> "SparseRows":
        """From nested lists or tensors, whose last level is a row. Values default to ones.

        `dtype` is that of the values, by default PyTorch's default for Python numbers.
        """
        if isinstance(keys, Tensor) and keys.dim():
            values = (
                torch.ones_like(keys, dtype=dtype or torch.get_default_dtype())
                if values is None
                else values
            )
            values = torch.as_tensor(values, dtype=dtype, device=keys.device)
            if values.shape != keys.shape:
                raise ValueError(
                    f"A row needs one value for each key, got keys of the shape "
                    f"{list(keys.shape)} and values of the shape {list(values.shape)}"
                )
            sizes = torch.full(keys.shape[:-1], keys.shape[-1], device=keys.device)
            # An empty `torch.tensor([])` is floating, for want of numbers.
            return cls(
                keys.flatten() if keys.numel() else keys.flatten().long(), values.flatten(), sizes
            )
        if not _has_length(keys):
            raise TypeError(f"Expected a row of keys, or a list of rows, got {keys!r}")
        if not len(keys) or not _has_length(keys[0]):
            return cls.from_lists(torch.as_tensor(keys), values, dtype)
        if (joined := _joined(keys, values, dtype)) is not None:
            flat = cls.from_lists(*joined, dtype)
            sizes = torch.tensor(list(map(len, keys)), device=flat.keys.device)
            return cls(flat.keys, flat.values, sizes)
        if values is None:
            values = [None] * len(keys)
        if len(values) != len(keys):
            raise ValueError(f"There are {len(keys)} rows of keys, but {len(values)} of values")
        return cls.stack([cls.from_lists(*row, dtype) for row in zip(keys, values, strict=True)])

    @classmethod
    def from_sparse(cls, tensor: Tensor) -> "SparseRows":
        """From a sparse tensor, whose last axis holds the keys. Gradients reach its values."""
        if tensor.layout == torch.strided or tensor.dense_dim():
            raise TypeError(f"Expected a tensor that is sparse in every axis, got {tensor.layout}")
        if tensor.layout == torch.sparse_csr:
            sizes = tensor.crow_indices().diff()
            return cls(tensor.col_indices().flatten(), tensor.values().flatten(), sizes)
        tensor = tensor.to_sparse_coo().coalesce()
        *places, keys = tensor.indices()
        shape, row = tensor.shape[:-1], torch.zeros_like(keys)
        for place, length in zip(places, shape, strict=True):
            row = row * length + place
        return cls(keys, tensor.values(), row.bincount(minlength=shape.numel()).view(shape))

    @classmethod
    def stack(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        """Joins parts along a new first axis: examples into a batch, or batches into a sequence."""
        shapes = {tuple(part.shape) for part in parts}
        if len(shapes) != 1:
            raise ValueError(f"Expected one or more parts of one shape, got {sorted(shapes)}")
        return cls(
            torch.cat([part.keys for part in parts]),
            torch.cat([part.values for part in parts]),
            torch.stack([part.sizes for part in parts]),
        )

    @property
    def shape(self) -> torch.Size:
        return self.sizes.shape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "SparseRows":
        """The same rows, with axes of the batch joined."""
        return SparseRows(self.keys, self.values, self.sizes.flatten(start_dim, end_dim))

    def transpose(self, dim0: int, dim1: int) -> "SparseRows":
        """A copy with two axes of the batch swapped, such as time and batch."""
        entries = self.keys.shape[0]
        check_sizes(self.sizes.flatten(), entries)
        ends = self.sizes.flatten().cumsum(0).view(self.shape).transpose(dim0, dim1).flatten()
        sizes = self.sizes.transpose(dim0, dim1).contiguous()
        moves = (ends - sizes.flatten().cumsum(0)).repeat_interleave(
            sizes.flatten(), output_size=entries
        )
        order = moves + torch.arange(entries, device=moves.device)
        return SparseRows(self.keys[order], self.values[order], sizes)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "SparseRows":
        tensors = self.keys, self.values, self.sizes
        return SparseRows(
            *(tensor.to(device=device, non_blocking=non_blocking) for tensor in tensors)
        )

    def pin_memory(self) -> "SparseRows":
        return SparseRows(self.keys.pin_memory(), self.values.pin_memory(), self.sizes.pin_memory())


register_dataclass(SparseRows, serialized_type_name="rnnlab.nn.SparseRows")


def _joined(keys: Any, values: Any, dtype: torch.dtype | None) -> tuple[Tensor, Any] | None:
    """Rows of one kind laid end to end, which is far quicker than taking each by itself."""
    parts = [keys] if values is None else [keys, values]
    kinds = {type(row) for part in parts for row in part}
    if kinds == {Tensor}:
        shapes = [[row.shape for row in part] for part in parts]
        if shapes[0] != shapes[-1] or any(len(shape) != 1 for shape in shapes[0]):
            return None
        # An empty `torch.tensor([])` is floating, and would make the keys so.
        keys = torch.cat([row if row.numel() else row.long() for row in keys])
        return keys, None if values is None else torch.cat(list(values))
    knows_dtype = values is None or dtype is not None
    if kinds != {list} or not knows_dtype or list(map(len, keys)) != list(map(len, parts[-1])):
        return None
    if any(row and type(row[0]) not in (int, float) for part in parts for row in part):
        return None
    try:
        return _numbers(keys, "q"), None if values is None else _numbers(values, "d")
    except struct.error:  # such as a key that is no whole number
        return None


def _numbers(rows: list[list[Any]], code: str) -> Tensor:
    numbers = np.empty(sum(map(len, rows)), code)
    struct.pack_into(f"{len(numbers)}{code}", numbers.data, 0, *chain.from_iterable(rows))
    return torch.as_tensor(numbers)


def _has_length(item: Any) -> bool:
    return getattr(item, "ndim", 0) > 0 or isinstance(item, list | tuple | range)
