"""Records the ATen operations that a function runs on real tensors, as a graph with no mutation.

`make_fx` does the same, but its first call imports TorchDynamo, which takes over a second.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import Spec
from rnnlab.compiler.operations import (
    aten,
    decompose,
    draw,
    family,
    is_batchable,
    is_random,
    name_of,
)

_COPIES = {aten.clone, aten.alias}
_RESHAPES = {aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default}
_EMPTIES = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided}
_FILLS = {
    *(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor, aten.zero_),
    *(aten.ones, aten.ones_like, aten.new_ones, aten.zeros, aten.zeros_like, aten.new_zeros),
    aten.fill_.Scalar,
}
_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
}
_LIBRARIES = str(Path(torch.__file__).parent), str(Path(__file__).parent)
_PACKAGE = str(Path(__file__).parents[1])


class Recorder(TorchDispatchMode):
    """While active, adds a node to `graph` for each operation.

    With `simplify`, operations are decomposed into those that a kernel has. That happens below
    autograd, which therefore still uses the derivative of the whole operation.
    """

    def __init__(self, simplify: bool = False) -> None:
        super().__init__()
        self.graph = Graph()
        self.find_origin: Callable[[], str] = _find_origin
        self.refusal: CompileError | None = None
        self._simplify = simplify
        self._respects_no_grad = torch.is_grad_enabled() and not simplify
        self._bound: dict[int, tuple[Tensor, Node, int]] = {}
        self._views: dict[int, tuple[Tensor, Any, Sequence[Any]]] = {}
        self._input_storages: set[int] = set()
        self._last_writes: dict[int, Tensor] = {}
        self._clock = 0
        self._outermost: Any = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import TorchDynamo.

    def add_input(self, tensor: Tensor, **meta: Any) -> Node:
        node = self.graph.placeholder("input")
        node.meta.update(meta, origin="an input")
        self._input_storages.add(_storage(tensor))
        self._bind(tensor, node)
        return node

    def node_of(self, tensor: Tensor) -> Node:
        if id(tensor) not in self._bound:
            self.refuse("it reads a tensor that is not one of its module's attributes")
        _, node, bound_at = self._bound[id(tensor)]
        writes = self._last_writes.get(_storage(tensor))
        if writes is not None and bool((_region(writes, tensor) > bound_at).any()):
            self.refuse("it reads a tensor that was changed in place through another view")
        return node

    def refuse(self, reason: str) -> NoReturn:
        """Keeps the error as well as raising it, since the traced code may catch or wrap it."""
        self.refusal = self.refusal or CompileError(f"{reason} ({self.find_origin()})")
        raise self.refusal

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._check(func, args, kwargs)
        kind = family(func)
        if func._schema.is_mutable:
            return self._record_write(func, args, kwargs)
        result = self._decomposed(func, args, kwargs)
        if result is not NotImplemented:
            return result
        result = func(*args, **kwargs)
        if kind is aten.lift_fresh:  # `torch.tensor(...)`
            node = self.graph.placeholder("literal")
            node.meta.update(literal=result.clone(), origin="a constant")
        else:
            node = self._node_for(func, args, kwargs, result)
        if func in _SCATTERS:
            self._views[id(result)] = args[0], _SCATTERS[func], args[1:]
        self._bind(result, node)
        return result

    def _decomposed(self, func: Any, args: Any, kwargs: Any) -> Any:
        kind = family(func)
        if func is aten.addmm.default and not kwargs:
            with self:
                return aten.mm(args[1], args[2]) + args[0]
        if kind is aten.native_dropout and args[2] is not False and not self._simplify:
            return self._dropout(*args)
        handled = kind in _FILLS or kind in _EMPTIES or kind in _COPIES or func in _RESHAPES
        if not self._simplify or handled or kind is aten.lift_fresh:
            return NotImplemented
        outermost, self._outermost = self._outermost, self._outermost or func
        try:
            with self:
                return decompose(func, *args, **kwargs)
        finally:
            self._outermost = outermost

    def _check(self, func: Any, args: Any, kwargs: Any) -> None:
        kind = family(func)
        by_position = kind is aten.index and all(
            index is None or index.dtype not in (torch.bool, torch.uint8) for index in args[1]
        )
        dynamic = torch.Tag.dynamic_output_shape in func.tags and not by_position
        if dynamic or torch.Tag.data_dependent_output in func.tags:
            self.refuse("its course depends on the values of a tensor")
        if kind is aten.native_batch_norm and args[5] and args[3] is not None:
            self.refuse("batch normalisation updates its running statistics at every step")
        if kwargs.get("generator") is not None:
            self.refuse("it draws from a generator of its own")
        if kind is aten.as_strided:
            self.refuse("as_strided depends on the layout of memory")

    def _node_for(self, func: Any, args: Any, kwargs: Any, result: Any) -> Node:
        """The node of one operation, in a form that reads no tensor for its shape alone."""
        kind = family(func)
        if kind in _COPIES:
            return self._argument(args[0])
        if kind in _FILLS or func in _FILLS or kind in _EMPTIES:
            value = _fill_value(func, args, result.dtype)
            options = {"dtype": result.dtype, "device": result.device}
            return self._add(aten.full.default, (list(result.shape), value), options)
        if func in _RESHAPES:
            return self._add(aten.reshape.default, (args[0], list(result.shape)))
        overwrites = func._schema.is_mutable or func is aten.bernoulli.p
        if is_random(func) and (overwrites or name_of(func).endswith("_like")):
            return self._draw(func, result, args, kwargs)
        if kind is aten._to_copy and result.device == args[0].device:
            kwargs = {"dtype": result.dtype}
        return self._add(func, args, kwargs)

    def _draw(self, func: Any, like: Tensor, args: Any, kwargs: Any = None) -> Node:
        template = list(like.shape), list(like.stride()), args[0].dtype, args[0].device
        return self._add(draw, (func, *template, *args[1:]), kwargs)

    def _dropout(self, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
        """A GPU's dropout is one operation. Its mask needs no `x`, and so can leave the loop."""
        arguments = x, p, train
        _, mask = results = aten.native_dropout(*arguments)
        self._bind(results, self._draw(aten.native_dropout.default, x, arguments))
        with self:
            return x * mask * (1 / (1 - p) if p < 1 else 0), mask

    def _record_write(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Records `x.add_(y)` as `x = x + y`."""
        name = name_of(func)
        written = [
            a.alias_info is not None and a.alias_info.is_write for a in func._schema.arguments
        ]
        if not name.endswith("_") or any(written[1:]) or not isinstance(args[0], Tensor):
            self.refuse(f"{name} writes to its arguments")
        target = args[0]
        if _storage(target) in self._input_storages:
            self.refuse(f"{name} changes an input, a weight or a buffer in place")
        if self._respects_no_grad and not torch.is_grad_enabled():
            self.refuse(f"{name} changes a tensor behind autograd's back")
        if torch.Tag.inplace_view in func.tags:
            node = self._add(self._pure_form(func), args, kwargs)
            self._views.pop(id(target), None)
            self._bind(func(*args, **kwargs), node)
            return target
        if is_random(func) or family(func) in _FILLS or func in _FILLS:
            node = self._node_for(func, args, kwargs, func(*args, **kwargs))
        else:
            with self:
                value = args[1] if name == "copy_" else self._pure_form(func)(*args, **kwargs)
                if (value.shape, value.dtype) != (target.shape, target.dtype):
                    value = aten._to_copy(value, dtype=target.dtype).expand(target.shape)
            node = self.node_of(value)
            func(*args, **kwargs)
        self._overwrite(target, node)
        return target

    def _pure_form(self, func: Any) -> Callable[..., Tensor]:
        try:
            return getattr(getattr(aten, name_of(func)[:-1]), func._overloadname)
        except AttributeError:
            self.refuse(f"{name_of(func)} has no form that leaves its input alone")

    def _overwrite(self, target: Tensor, node: Node) -> None:
        """Gives `target` a new value, and so too each tensor of which it is a slice."""
        changed = [(target, node)]
        while id(changed[-1][0]) in self._views:
            whole, scatter, where = self._views[id(changed[-1][0])]
            changed.append((whole, self._add(scatter, (whole, changed[-1][1], *where))))
        self._clock += 1
        length = target.untyped_storage().nbytes() // target.element_size()
        writes = self._last_writes.setdefault(_storage(target), torch.zeros(length, device="cpu"))
        _region(writes, target).fill_(self._clock)
        for tensor, value in changed:
            self._bind(tensor, value)

    def _add(self, target: Any, args: Sequence[Any], kwargs: Any = None) -> Node:
        args, kwargs = map_aggregate((tuple(args), kwargs or {}), self._argument)
        node = self.graph.call_function(target, args, kwargs)
        node.meta.update(origin=self.find_origin(), part_of=self._outermost or target)
        node.meta["dense"] = not is_batchable(node) and family(target) is not aten.full
        return node

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        node = self.node_of(value)
        if self._respects_no_grad and not torch.is_grad_enabled():
            source, node = node, self._add(aten.detach.default, (node,))
            node.meta["spec"] = source.meta["spec"]
        return node

    def _bind(self, result: Any, node: Node) -> None:
        if isinstance(result, Tensor):
            node.meta["spec"] = Spec(tuple(result.shape), result.dtype)
            # Holding the tensor keeps its id and its storage's address from being used again.
            self._bound[id(result)] = result, node, self._clock
        elif isinstance(result, tuple | list):
            for position, part in enumerate(result):
                self._bind(part, self._add(operator.getitem, (node, position)))


@contextmanager
def own_autograd(grad: bool = True) -> Iterator[None]:
    """Keeps a trace apart from the caller's inference mode and checkpointing."""
    keep = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with torch.inference_mode(False), torch.set_grad_enabled(grad), keep:
        yield


def _fill_value(func: Any, args: Any, dtype: torch.dtype) -> Any:
    """From the arguments, since reading it from a GPU would wait for that."""
    name = name_of(func)
    value = 0 if "zero" in name or "empty" in name else 1 if "ones" in name else args[-1]
    return torch.full((), value, dtype=dtype, device="cpu").item()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _region(writes: Tensor, tensor: Tensor) -> Tensor:
    return writes.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _find_origin() -> str:
    """The line of the step that is running, or the label in a frame's `traced_as` variable."""
    line = None
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_record_step":
        file = frame.f_code.co_filename
        if "traced_as" in frame.f_code.co_varnames:
            return frame.f_locals["traced_as"]
        if not file.startswith(_LIBRARIES) and frame.f_code.co_name != "__torch_function__":
            line = line or f"{Path(file).name}:{frame.f_lineno}"
            if not file.startswith(_PACKAGE):
                return f"{Path(file).name}:{frame.f_lineno}"
        frame = frame.f_back
    return line or "the step"
