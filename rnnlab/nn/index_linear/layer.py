"""The layer."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from rnnlab.kernels import sparse
from rnnlab.kernels.memory import empty_large
from rnnlab.nn.index_linear.rows import SparseRows

_SPARED = "_rnnlab_spared_from_decay"


def is_spared_from_decay(parameter: Tensor) -> bool:
    """Whether `parameter` is the bias or the shift of an `IndexLinear`."""
    return hasattr(parameter, _SPARED)


class IndexLinear(nn.Module):
    """A linear layer over sparse rows: `y[row] = bias + Σ value * weight[key + key_offset]`.

    `weight` is `[input_size, output_size]`. Its gradient is a sparse tensor with each touched row
    once, so a step costs what its keys cost, whatever the size of the table.

    With `normalize`, a value enters as `clamp(value / running_max[key], -1, 1) + shift[key]`.
    `running_max` is the largest magnitude that the key has had in training, the whole of this
    batch included; `shift` is learned. Both start at zero, and an unseen key gives its sign.

    `init` is `zeros`, or `uniform` with the standard deviation `std`. A tensor given as `weight`
    or `bias` is used as it is, without a copy.

    >>> layer = IndexLinear(1000, 4)
    >>> layer(torch.tensor([3, 7, 999]), torch.ones(3), torch.tensor([2, 0, 1])).shape
    torch.Size([3, 4])
    """

    weight: nn.Parameter
    bias: nn.Parameter | None
    shift: nn.Parameter | None
    running_max: Tensor | None
    gather: Callable[[Tensor], Tensor] | None = None
    """Where processes share a batch: joins their vectors, so that the maxima see all of it."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        key_offset: int = 0,
        normalize: bool = False,
        *,
        init: Literal["uniform", "zeros"] = "uniform",
        std: float = 0.01,
        weight: Tensor | None = None,
        bias: bool | Tensor = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if input_size < 1 or output_size < 1:
            raise ValueError(f"Sizes must be positive, got {input_size} and {output_size}")
        if init not in ("uniform", "zeros"):
            raise ValueError(f"init must be uniform or zeros, got {init!r}")
        if not 0 <= std < math.inf:
            raise ValueError(f"std must be finite and not negative, got {std}")
        self.input_size, self.output_size, self.key_offset = input_size, output_size, key_offset
        self.normalize, self.init, self.std = normalize, init, std

        if weight is None:
            like = torch.empty(0, device=device, dtype=dtype)
            weight = self._initialize(empty_large((input_size, output_size), like))
        sparse.check_table(weight)
        self.weight = _shared("weight", weight, (input_size, output_size))
        if bias is True:
            bias = weight.new_zeros(output_size)
        self.register_parameter(
            "bias", _shared("bias", bias, (output_size,)) if isinstance(bias, Tensor) else None
        )
        self.register_parameter(
            "shift", nn.Parameter(weight.new_zeros(input_size)) if normalize else None
        )
        maxima_dtype = sparse.SUM_DTYPES[weight.dtype]
        self.register_buffer(
            "running_max", weight.new_zeros(input_size, dtype=maxima_dtype) if normalize else None
        )

    def reset_parameters(self) -> None:
        self._initialize(self.weight)
        for tensor in (self.bias, self.shift, self.running_max):
            if tensor is not None:
                nn.init.zeros_(tensor)

    def _initialize(self, weight: Tensor) -> Tensor:
        bound = self.std * math.sqrt(3)
        return (
            nn.init.zeros_(weight)
            if self.init == "zeros"
            else nn.init.uniform_(weight, -bound, bound)
        )

    def forward(self, keys: Any, values: Any = None, sizes: Any = None) -> Tensor:
        """`[*batch, output_size]`, for any of these inputs. Missing values are ones.

        - `keys, values, sizes`: flat entries, and how many each row has, in any shape.
        - `keys, values`: one example, or nested lists or tensors of rows.
        - One `SparseRows`, or one sparse tensor `[*batch, keys]`.
        """
        weight, offset = self.weight, self.key_offset
        dtype = sparse.SUM_DTYPES[weight.dtype]
        is_flat = isinstance(keys, Tensor) and isinstance(sizes, Tensor)
        if not (is_flat and isinstance(values, Tensor)):
            rows = _as_rows(keys, values, sizes, dtype, weight.device)
            keys, values, sizes = rows.keys, rows.values, rows.sizes
        if values.dtype != dtype:
            values = values.to(dtype)
        row_sizes = sizes if sizes.ndim == 1 else sizes.flatten()
        if self.normalize:
            if self.training:
                seen = keys, values.detach(), row_sizes
                whole = seen if self.gather is None else map(self.gather, seen)
                sparse.track_maximum(self.running_max, *whole, offset)
            values, _ = sparse.normalize(self.running_max, self.shift, keys, values, offset)
        y = sparse.index_linear(weight, self.bias, keys, values, row_sizes, offset)
        return y if row_sizes is sizes else y.view(*sizes.shape, self.output_size)

    def extra_repr(self) -> str:
        return (
            f"{self.input_size}, {self.output_size}, key_offset={self.key_offset}, "
            f"normalize={self.normalize}, bias={self.bias is not None}"
        )

    # An optimiser sees parameters, not their layers, so the bias and the shift carry a mark.
    # These are the ways in which PyTorch replaces a parameter or its attributes.

    def _mark_spared(self) -> None:
        for name in ("bias", "shift"):
            if (parameter := self._parameters.get(name)) is not None:
                setattr(parameter, _SPARED, True)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._mark_spared()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_spared()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._mark_spared()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        maxima = self.running_max
        super()._apply(fn, recurse)
        self._mark_spared()
        converted = self.running_max
        if maxima is not None and converted is not None and converted.element_size() < 4:
            # Raw values may lie far outside the range of float16.
            self.running_max = maxima.to(converted.device, torch.float32)
        return self


def _shared(name: str, tensor: Tensor, shape: tuple[int, ...]) -> nn.Parameter:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {list(shape)}, got {list(tensor.shape)}")
    return tensor if isinstance(tensor, nn.Parameter) else nn.Parameter(tensor)


def _as_rows(
    keys: Any, values: Any, sizes: Any, dtype: torch.dtype, device: torch.device
) -> SparseRows:
    """Tensors stay on their device, as for any layer; lists go to `device`."""
    if values is None and sizes is None:
        if isinstance(keys, SparseRows):
            return keys
        if isinstance(keys, Tensor) and keys.layout != torch.strided:
            return SparseRows.from_sparse(keys)
        if isinstance(keys, tuple):
            raise TypeError(
                "Got a tuple as the only argument; pass SparseRows(keys, values, sizes)"
            )
    rows = SparseRows.from_lists(keys, values, dtype)
    if sizes is not None:
        if rows.shape:
            raise ValueError(
                f"With sizes, the keys must be flat, got rows of the shape {list(rows.shape)}"
            )
        rows = SparseRows(rows.keys, rows.values, torch.as_tensor(sizes, device=rows.keys.device))
    return rows if isinstance(keys, Tensor) else rows.to(device)
