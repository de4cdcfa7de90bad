"""Trees of tensors as flat lists. PyTorch's own functions are too slow for a small layer's call."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten

Form = Hashable
"""A tree without its leaves. That of a lone tensor is None."""


def flatten(tree: Any) -> tuple[list[Any], Form]:
    leaves: list[Any] = []
    return leaves, _take(tree, leaves)


def unflatten(form: Form, leaves: Iterable[Any]) -> Any:
    return next(iter(leaves)) if form is None else _put(form, iter(leaves))


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    leaves, form = flatten(tree)
    return unflatten(form, [function(x) if isinstance(x, Tensor) else x for x in leaves])


def kind_of(x: Any) -> tuple[Any, ...] | None:
    """What a kernel on the CPU assumes of a tensor. None for anything else."""
    return (x.shape, x.dtype, x.is_cpu, x.layout) if type(x) in (Tensor, nn.Parameter) else None


def first_part(form: Any) -> Form:
    """Of the form of a tuple."""
    return form[2]


def _take(tree: Any, leaves: list[Any]) -> Any:
    kind = type(tree)
    if kind is Tensor:
        leaves.append(tree)
        return None
    if kind is dict:
        return kind, tuple(tree), *[_take(part, leaves) for part in tree.values()]
    if kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return kind, None, *[_take(part, leaves) for part in tree]
    found, structure = tree_flatten(tree)
    leaves += found
    return None if structure.is_leaf() else structure


def _put(form: Any, leaves: Iterator[Any]) -> Any:
    if form is None:
        return next(leaves)
    if type(form) is not tuple:
        return form.unflatten(list(islice(leaves, form.num_leaves)))
    kind, parts = form[0], [_put(part, leaves) for part in form[2:]]
    if kind is dict:
        return dict(zip(form[1], parts, strict=True))
    return tuple(parts) if kind is tuple else kind(*parts)
