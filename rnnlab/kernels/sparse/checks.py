"""What the kernels take for granted, and the errors that say where it does not hold."""

import torch
from torch import Tensor

INDEX_DTYPES = (torch.int64, torch.int32)

SUM_DTYPES = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}
"""For each dtype of a table, that of its input values and its sums."""


def describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def check_table(table: Tensor) -> None:
    if not table.is_contiguous():
        raise ValueError(
            f"A table must be contiguous, got the shape {list(table.shape)} with the strides "
            f"{list(table.stride())}. Call .contiguous() on it once, before training."
        )
    if table.dtype not in SUM_DTYPES:
        raise TypeError(f"A table must hold one of {list(SUM_DTYPES)}, got {table.dtype}")


def check_like(name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if tensor.dtype != dtype or tensor.shape != shape:
        raise ValueError(f"{name} must be {dtype} {list(shape)}, got {describe(tensor)}")


def flat_indices(name: str, indices: Tensor) -> Tensor:
    if indices.dtype not in INDEX_DTYPES or indices.dim() != 1:
        raise TypeError(f"{name} must be a vector of int32 or int64, got {describe(indices)}")
    return indices.contiguous()


def flat_values(values: Tensor, keys: Tensor, table_dtype: torch.dtype) -> Tensor:
    check_like("values, one for each key,", values, SUM_DTYPES[table_dtype], keys.shape)
    return values.contiguous()


def check_sizes(sizes: Tensor, entries: int) -> None:
    if len(sizes) and (smallest := int(sizes.min())) < 0:
        raise ValueError(f"sizes[{int(sizes.argmin())}] is {smallest}; a size cannot be negative")
    # Sizes past the number of keys could overflow, and so add up by accident.
    total = sum(sizes.tolist()) if len(sizes) and sizes.max() > entries else int(sizes.sum())
    if total != entries:
        raise ValueError(f"sizes add up to {total}, but there are {entries} keys")


def check_keys(keys: Tensor, key_offset: int, limit: int) -> None:
    for key in map(int, keys.aminmax() if len(keys) else ()):
        if not 0 <= key + key_offset < limit:
            raise IndexError(
                f"Key {key} (entry {int((keys == key).nonzero()[0])}) is out of range: a table of "
                f"{limit} rows with key_offset {key_offset} takes the keys from {-key_offset} to "
                f"{limit - 1 - key_offset}"
            )


def refuse(keys: Tensor, sizes: Tensor | None, key_offset: int, limit: int) -> None:
    """Raises the error for input that a kernel has turned down."""
    if sizes is not None:
        check_sizes(sizes, len(keys))
    check_keys(keys, key_offset, limit)
    raise RuntimeError("The keys or sizes changed while a kernel was reading them")
