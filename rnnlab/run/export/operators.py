"""rnnlab's own operators in ONNX, and those whose stock translation onnxruntime cannot run."""

from typing import Any

import torch
from onnxscript import ir, opset18

op: Any = opset18  # whose annotations leave out the plain numbers that it takes
OPSET = op.version


def _index_linear(
    weight: Any, bias: Any, keys: Any, values: Any, sizes: Any, key_offset: int
) -> Any:
    rows = op.Gather(weight, _rows(keys, key_offset, weight))
    terms = op.Mul(rows, op.Unsqueeze(values, [1]))
    # An entry belongs to the row whose number is that of the rows which end at or before it.
    ends, count = op.CumSum(_long(sizes), 0), op.Shape(keys)
    places = _long(op.ConstantOfShape(op.Add(count, [1])))
    endings = op.ScatterElements(places, ends, op.Expand(1, op.Shape(ends)), reduction="add")
    owners = op.Slice(op.CumSum(endings, 0), [0], count)
    shape = op.Concat(op.Shape(sizes), op.Shape(weight, start=1), axis=0)
    start = op.Expand(op.CastLike(0.0, weight) if bias is None else bias, shape)
    # Not ScatterND, whose threads in onnxruntime are not safe with an index that repeats.
    targets = op.Expand(op.Unsqueeze(owners, [1]), op.Shape(terms))
    return op.ScatterElements(start, targets, terms, reduction="add")


def _normalize(running_max: Any, shift: Any, keys: Any, values: Any, key_offset: int) -> Any:
    rows = _rows(keys, key_offset, shift)
    largest = op.Gather(running_max, rows)
    scaled = op.Where(op.Less(op.Abs(values), largest), op.Div(values, largest), op.Sign(values))
    return op.Add(scaled, op.Gather(shift, rows)), op.Identity(values)  # no one reads the slope


def _rows(keys: Any, key_offset: int, table: Any) -> Any:
    """ONNX counts a negative index from the end. Past the end, it is an error as it should be."""
    rows = op.Add(_long(keys), key_offset)
    return op.Where(op.Less(rows, 0), op.Shape(table, end=1), rows)


def _long(value: Any) -> Any:
    return op.Cast(value, to=ir.DataType.INT64)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if chosen.dtype != ir.DataType.BOOL:
        return op.Where(condition, chosen, otherwise)
    return op.Or(op.And(condition, chosen), op.And(op.Not(condition), otherwise))


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.rnnlab.index_linear.default: _index_linear,
    torch.ops.rnnlab.normalize.default: _normalize,
    torch.ops.aten.where.self: _where,
}
