"""Turns a graph of simple ATen operations into `Values`, and proves that rows do not mix.

Each tensor is replaced by a tensor of codes, which say of every element which value it comes from,
at which offset, and which row of the batch it belongs to. Views, slices and joins then need
no rules: PyTorch applies them to the codes. Arithmetic finds the runs of adjacent elements.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import apply, spec
from rnnlab.compiler.operations import MOVEMENTS, POINTWISE, REDUCTIONS, aten, family, name_of
from rnnlab.compiler.values import Op, Piece, Row, Value, Values, Weight

# A code is `value << 44 | row << 24 | offset`. Value 0 is the constant zero, so code 0 is too.
_VALUE_SHIFT, _ROW_SHIFT = 44, 24
_OFFSET_BITS = (1 << _ROW_SHIFT) - 1
_ROW_BITS = (1 << _VALUE_SHIFT) - 1 - _OFFSET_BITS
# Rows count from 1. Row 0 is shared by all; the last marks one row's share of a sum over the batch.
_SUMMED = _ROW_BITS

# Every piece of a row is code of its own, and compile time grows with it.
MAX_PIECES = 32

_MIXES_ROWS = "mixes the rows of the batch"
_COMBINE = {"sum": POINTWISE[aten.add], "max": POINTWISE[aten.maximum]}


class Lowering:
    def __init__(self, batch: int, dtype: torch.dtype) -> None:
        self.batch = batch
        self.dtype = dtype
        self.values = Values()
        self.codes: dict[Node, Any] = {}
        self.weights: dict[Node, Weight] = {}

    def add_input(self, node: Node, name: str, per_row: bool) -> Value:
        shape = spec(node).shape
        width = math.prod(shape[1:] if per_row else shape)
        if not 0 < width <= _OFFSET_BITS:
            raise CompileError(f"a row of {width} values is outside what a kernel takes")
        value = self.values.make(Op.INPUT, width, (), name)
        codes = (value.index << _VALUE_SHIFT) + np.arange(width)
        self.codes[node] = torch.from_numpy(codes + self._rows() if per_row else codes).view(shape)
        return value

    def lower(self, node: Node, backward: bool) -> None:
        """Gives `node` its codes. Only the backward pass may sum over rows, for a shared input."""
        try:
            self._lower(node, backward)
        except CompileError as error:
            what = name_of(node.meta["part_of"])
            raise CompileError(f"{what} {error} ({node.meta['origin']})") from None

    def row(self, codes: Tensor) -> Row:
        """The pieces of one row of `[batch, ...]` codes, once every row is seen to be alike."""
        if codes.shape[:1] != (self.batch,):
            raise CompileError("a value in the loop does not have the batch on its first axis")
        flat = codes.reshape(self.batch, -1).numpy()
        rows, rest = flat & _ROW_BITS, flat & ~_ROW_BITS
        if ((rows != 0) & (rows != self._rows())).any() or (rest != rest[0]).any():
            raise CompileError("the loop moves values between the rows of the batch")
        return self._pieces(rest[0])

    def share_of_sum(self, codes: Tensor) -> Row:
        """One row's contribution to the gradient of an input that all rows share."""
        flat = codes.reshape(-1).numpy()
        if self.batch > 1 and ((flat != 0) & (flat & _ROW_BITS != _SUMMED)).any():
            raise CompileError("the rows of the batch use different parts of a weight")
        return self._pieces(flat & ~_ROW_BITS)

    def _lower(self, node: Node, backward: bool) -> None:
        kind, first = family(node.target), node.args[0] if node.args else None
        if isinstance(first, Node) and first in self.weights and kind in (aten.t, aten.detach):
            position, transposed = self.weights[first]
            self.weights[node] = Weight(position, transposed != (kind is aten.t))
            if first not in self.codes:
                return
        if kind in MOVEMENTS:
            self.codes[node] = apply(node, self.codes)
            return
        if kind is aten.full:
            self.codes[node] = self._constant(node.args[1]).expand(spec(node).shape)
            return
        if (
            kind not in POINTWISE
            and kind not in REDUCTIONS
            and kind not in (aten.mm, aten._to_copy)
        ):
            raise CompileError("has no kernel")
        shape, dtype = spec(node)
        from_flags = kind is aten._to_copy and spec(node.all_input_nodes[0]).dtype == torch.bool
        # Derivatives count with integers, such as the ties of a maximum; floats hold those exactly.
        counts = backward and not dtype.is_floating_point
        if dtype not in (self.dtype, torch.bool) and not from_flags and not counts:
            raise CompileError(f"computes in {dtype}, in a loop of {self.dtype}")

        operands: list[Any] = [self.codes.get(a) if isinstance(a, Node) else a for a in node.args]
        if kind is aten.mm:
            result = self._product(operands[0], node.args[1], shape[1])
        elif kind in REDUCTIONS:
            dims = operands[1] if len(operands) > 1 else None
            result = self._reduce(REDUCTIONS[kind], operands[0], dims, backward).reshape(shape)
        elif kind is aten._to_copy:
            result = operands[0]
        elif any(value not in (None, 1) for value in node.kwargs.values()) or (
            kind is aten.round and node.kwargs
        ):
            raise CompileError(f"has no kernel with {', '.join(node.kwargs)}")
        else:
            result = self._map(POINTWISE[kind], *operands)
        if dtype == torch.bool and kind in (aten._to_copy, aten.add, aten.sum):
            result = self._map(POINTWISE[aten.ne], result, 0)
        self.codes[node] = result

    def _map(self, template: str, *operands: Any) -> Tensor:
        tensors = [o if isinstance(o, Tensor) else self._constant(o) for o in operands]
        arrays = np.broadcast_arrays(*(tensor.numpy() for tensor in tensors))
        flat = np.stack([array.reshape(-1) for array in arrays])
        result = _common_row(flat, axis=0)
        for start, stop, args in self._runs(flat, limit=MAX_PIECES * self.batch):
            value = self.values.map(template, *args)
            result[start:stop] += (value.index << _VALUE_SHIFT) + np.arange(value.width)
        return torch.from_numpy(result).view(arrays[0].shape)

    def _product(self, operand: Tensor, right: Any, width: int) -> Tensor:
        if right not in self.weights:
            raise CompileError("has no kernel unless its right operand is a weight")
        if len(operand) > MAX_PIECES * self.batch:
            raise CompileError(f"divides a row into more than {MAX_PIECES} pieces")
        rows = _common_row(operand.numpy(), axis=1)
        products = [
            self.values.product(self._pieces(line), self.weights[right], width).index
            for line in operand.numpy()
        ]
        starts = (np.array(products) << _VALUE_SHIFT) + rows
        return torch.from_numpy(starts[:, None] + np.arange(width))

    def _reduce(
        self, kind: str, codes: Tensor, dims: Sequence[int] | None, backward: bool
    ) -> Tensor:
        array = np.atleast_1d(codes.numpy())
        axes = sorted({dim % array.ndim for dim in dims} if dims else range(array.ndim))
        for axis in axes if backward and kind == "sum" else ():
            if array.shape[axis] > 1:
                array = self._sum_over_batch(array, axis)
        along_rows = array.ndim - 1 in axes and array.shape[-1] > 1
        array = np.moveaxis(array, axes, range(-len(axes), 0))
        array = array.reshape(-1, math.prod(array.shape[-len(axes) :]))
        rows = _common_row(array, axis=1)
        if min(array.shape[1], len(array) // self.batch) > MAX_PIECES:
            raise CompileError(f"divides a row into more than {MAX_PIECES} pieces")
        if not along_rows and array.shape[1] <= MAX_PIECES:
            result, *others = torch.from_numpy(array.copy()).unbind(dim=1)
            for other in others:
                result = self._map(_COMBINE[kind], result, other)
            return result
        totals = [self._total(kind, self._pieces(line)).index for line in array]
        return torch.from_numpy((np.array(totals) << _VALUE_SHIFT) + rows)

    def _sum_over_batch(self, array: np.ndarray, axis: int) -> np.ndarray:
        """If `axis` runs over the batch: one row's share, marked to be summed after the loop."""
        moved = np.moveaxis(array, axis, 0)
        if len(moved) % self.batch:
            return array
        flat = moved.reshape(self.batch, -1)
        rest = flat & ~_ROW_BITS
        own = (flat == 0) | (flat & _ROW_BITS == self._rows())
        if not own.all() or (rest != rest[0]).any():
            return array
        share = np.where(rest[0] == 0, 0, rest[0] | _SUMMED)
        return np.moveaxis(share.reshape(-1, *moved.shape[1:]), 0, axis)

    def _total(self, kind: str, row: Row) -> Value:
        terms = []
        for value, width in row:
            if value.width > 1:
                value = self.values.make(Op.REDUCE, 1, (value,), kind)
            elif kind == "sum":
                value = self.values.map(POINTWISE[aten.mul], value, self.values.constant(width))
            terms.append(value)
        total, *others = terms
        for other in others:
            total = self.values.map(_COMBINE[kind], total, other)
        return total

    def _pieces(self, line: np.ndarray) -> Row:
        runs = self._runs(line[None] & ~_ROW_BITS, limit=MAX_PIECES)
        return tuple(Piece(value, stop - start) for start, stop, (value,) in runs)

    def _runs(self, codes: np.ndarray, limit: int) -> Iterator[tuple[int, int, list[Value]]]:
        """Stretches of `[operand, element]` codes where each operand stays or advances by one."""
        steps, length = np.diff(codes), codes.shape[1]
        regular = ((steps == 0) | (steps == 1)).all(axis=0)
        patterns = np.where(regular, (steps << np.arange(len(codes))[:, None]).sum(axis=0), -1)
        changes = np.append(np.flatnonzero(np.diff(patterns)) + 1, length - 1)
        start = 0
        for _ in range(limit):
            alone = start == length - 1 or patterns[start] < 0
            stop = 1 + (start if alone else int(changes[np.searchsorted(changes, start, "right")]))
            firsts, lasts = codes[:, start].tolist(), codes[:, stop - 1].tolist()
            yield (
                start,
                stop,
                [self._window(a, b - a + 1) for a, b in zip(firsts, lasts, strict=True)],
            )
            if stop == length:
                return
            start = stop
        raise CompileError(f"divides a row into more than {MAX_PIECES} pieces")

    def _window(self, code: int, width: int) -> Value:
        return self.values.window(self.values.all[code >> _VALUE_SHIFT], code & _OFFSET_BITS, width)

    def _constant(self, number: Any) -> Tensor:
        return torch.tensor(self.values.constant(number).index << _VALUE_SHIFT, device="cpu")

    def _rows(self) -> np.ndarray:
        return np.arange(1, self.batch + 1)[:, None] << _ROW_SHIFT


def _common_row(codes: np.ndarray, axis: int) -> np.ndarray:
    """The one row that the codes along `axis` belong to, apart from those that all rows share."""
    rows = codes & _ROW_BITS
    common = rows.max(axis=axis, keepdims=True)
    if ((rows != 0) & (rows != common)).any():
        raise CompileError(_MIXES_ROWS)
    return common.squeeze(axis)
