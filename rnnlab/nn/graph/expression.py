"""A node's equation: parsed with `ast` against a list of allowed forms, never run as Python."""

import ast
import difflib
import inspect
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from rnnlab.nn.graph.functions import FUNCTIONS

MAX_LENGTH = 2000
MAX_DEPTH = 100


def _comparison(relation: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    """True and false are 1 and 0, so that they add and subtract as numbers do."""
    return lambda a, b: relation(a, b).to(torch.result_type(a, b))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: _comparison(operator.lt),
    ast.LtE: _comparison(operator.le),
    ast.Gt: _comparison(operator.gt),
    ast.GtE: _comparison(operator.ge),
}
_EXACT = operator.add, operator.sub, operator.mul, operator.neg


class GraphError(ValueError):
    """A graph is wired wrongly, or one of its nodes failed."""


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    """A function applied to operands or, where `function` is a name, one of the graph's layers."""

    function: Callable[..., Any] | str
    operands: tuple["Expression", ...]


Expression = Name | Call | float
Targets = str | tuple["Targets", ...]


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(sorted(known))}"


@lru_cache(maxsize=4096)
def parse(text: str, layers: frozenset[str]) -> Expression:
    """The expression in `text`. A layer hides a function of the same name."""
    return _convert(_syntax_tree(text), layers, depth=0)


@lru_cache(maxsize=4096)
def parse_targets(text: str) -> Targets:
    """The names that a node defines: `y`, `i, f, g, o` or `y, (h, c)`."""

    def convert(tree: ast.expr) -> Targets:
        if isinstance(tree, ast.Name):
            return tree.id
        if isinstance(tree, ast.Tuple) and tree.elts:
            return tuple(map(convert, tree.elts))
        raise GraphError("a node's key must be a name, or names with commas between them")

    return convert(_syntax_tree(text))


def target_names(targets: Targets) -> list[str]:
    """The names in `targets`, less `_`, which discards a result."""
    if isinstance(targets, str):
        return [] if targets == "_" else [targets]
    return [name for part in targets for name in target_names(part)]


def walk(expression: Expression) -> Iterator[Expression]:
    """Every part of `expression`, in the order of evaluation."""
    if isinstance(expression, Call):
        for operand in expression.operands:
            yield from walk(operand)
    yield expression


def evaluate(
    expression: Expression, values: Mapping[str, Any], call_layer: Callable[..., Any]
) -> Any:
    if isinstance(expression, Name):
        return values[expression.name]
    if not isinstance(expression, Call):
        return expression
    operands = [evaluate(operand, values, call_layer) for operand in expression.operands]
    if isinstance(expression.function, str):
        return call_layer(expression.function, *operands)
    kinds = set(map(type, operands))
    if kinds <= {Tensor, int, float} and Tensor in kinds:
        return expression.function(*operands)
    if expression.function in _OPERATORS.values() and any(isinstance(o, tuple) for o in operands):
        raise ValueError("arithmetic needs one tensor, not several results; unpack them first")
    if expression.function is not _pack and all(isinstance(o, int | float) for o in operands):
        operands = [torch.full((), o, dtype=torch.float64) for o in operands]  # From other nodes.
    return expression.function(*operands)


def unpack(targets: Targets, result: Any) -> dict[str, Any]:
    if isinstance(targets, str):
        return {targets: result}
    count = len(result) if isinstance(result, tuple | list) else 1
    if count != len(targets) or isinstance(result, Tensor):
        raise ValueError(f"it names {len(targets)} results, but its expression gives {count}")
    parts = (unpack(*pair) for pair in zip(targets, result, strict=True))
    return {name: value for part in parts for name, value in part.items()}


def _syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise GraphError(f"it has {len(text)} characters, and the limit is {MAX_LENGTH}")
    try:
        return ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise GraphError(f"cannot read {text!r}: {getattr(error, 'msg', error)}") from None


def _convert(tree: ast.expr, layers: frozenset[str], depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise GraphError(f"it nests more than {MAX_DEPTH} operations; divide it into nodes")

    def convert(*trees: ast.expr) -> tuple[Expression, ...]:
        return tuple(_convert(part, layers, depth + 1) for part in trees)

    match tree:
        case ast.Name(id=name):
            return Name(name)
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return number
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return Call(_pack, convert(*parts))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return _call(_OPERATORS[type(sign)], convert(operand))
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]) if (
            type(op) in _OPERATORS
        ):
            return _call(_OPERATORS[type(op)], convert(a, b))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in layers:
            return Call(name, convert(*args))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name not in layers:
            named = {str(keyword.arg): convert(keyword.value)[0] for keyword in keywords}
            return _call_function(name, convert(*args), named, layers)
    raise GraphError(
        f"{ast.unparse(tree)!r} is not allowed; use names, numbers, + - * / **, comparisons, "
        "functions, and layers with their inputs in order"
    )


def _call_function(
    name: str, operands: tuple[Expression, ...], named: dict[str, Any], layers: frozenset[str]
) -> Expression:
    if name not in FUNCTIONS:
        hint = suggestion(name, layers | set(FUNCTIONS))
        raise GraphError(f"unknown layer or function {name!r}; {hint}")
    signature = inspect.signature(FUNCTIONS[name])
    try:
        bound = signature.bind(*operands, **named)
    except TypeError as error:
        expected = ", ".join(signature.parameters)
        raise GraphError(f"wrong inputs for {name}({expected}): {error}") from None
    bound.apply_defaults()
    return _call(FUNCTIONS[name], bound.args)


def _call(function: Callable[..., Any], operands: tuple[Any, ...]) -> Expression:
    """A call or, where its operands are all numbers, as in `sqrt(128)`, its value."""
    if not all(isinstance(operand, int | float) for operand in operands):
        return Call(function, operands)
    if function in _EXACT and all(isinstance(operand, int) for operand in operands):
        return function(*operands)  # Whole numbers stay whole, for `split(x, [3 * 64, 64])`.
    try:
        numbers = (torch.tensor(float(o), dtype=torch.float64, device="cpu") for o in operands)
        return float(function(*numbers))
    except (OverflowError, RuntimeError, TypeError, IndexError) as error:
        raise GraphError(f"cannot work out a value from {list(operands)}: {error}") from None


def _pack(*values: Any) -> tuple[Any, ...]:
    return values
