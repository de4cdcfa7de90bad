"""`IndexLinear` in ordinary PyTorch operations, for `verify` to compare its kernels with."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from rnnlab import nn


@contextmanager
def plain_tables(layers: Iterable[nn.IndexLinear]) -> Iterator[None]:
    """For a while, the layers give the formula's result for `SparseRows`, and not the kernels'."""
    with ExitStack() as undo:
        for layer in layers:
            undo.push(layer.register_forward_hook(_formula))
        yield


def _formula(layer: Any, args: tuple[Any, ...], output: Tensor) -> Tensor:
    rows = args[0]
    if not isinstance(rows, nn.SparseRows):
        return output
    keys, values = rows.keys.long() + layer.key_offset, rows.values.to(output.dtype)
    if layer.normalize:
        largest = layer.running_max[keys]
        scaled = torch.where(largest > 0, values / largest, values.sign()).clamp(-1, 1)
        values = scaled + layer.shift.gather(0, keys, sparse_grad=True)
    terms = values[:, None] * embedding(keys, layer.weight, sparse=True)
    owners = torch.repeat_interleave(rows.sizes.flatten())
    sums = terms.new_zeros(rows.sizes.numel(), layer.output_size).index_add(0, owners, terms)
    return (sums if layer.bias is None else sums + layer.bias).view_as(output)
